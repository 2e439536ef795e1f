//! The gateway as a program: its flags, its variables and its connections.

use std::{process::Stdio, time::Duration};

use http_body_util::{BodyExt, Full};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Child,
};
use tower_retry_hook::client::hyper_client;

use crate::support::{gateway::program, *};

#[tokio::test]
async fn the_stall_timeout_comes_from_the_flag_then_the_variables_then_the_agent() {
    for (flag, ours, pi, expected) in [
        ("1000", "2000", "3000", "1s"),
        ("", "2000", "3000", "2s"),
        ("", " ", "3000", "3s"),
        ("", "", "", "30s"),
        ("", " Off ", "3000", "off"),
    ] {
        let mut command = program("");
        command.args([
            "--config",
            "examples/retry.toml",
            "--agent",
            "assistant",
            "--print-config",
            "--retry-stall-timeout-ms",
            flag,
        ]);
        command.env("RETRY_STALL_TIMEOUT_MS", ours).env("PI_RETRY_STALL_TIMEOUT_MS", pi);
        let printed = String::from_utf8(command.output().await.unwrap().stdout).unwrap();
        assert!(
            printed.contains(&format!("\ngap_timeout = \"{expected}\""))
                && printed.contains("max_retries = 4"),
            "{printed}"
        );
    }
}

async fn gateway(upstream: &str) -> (Child, String) {
    let mut command = program("");
    command.args([
        "--listen",
        "127.0.0.1:0",
        "--upstream",
        upstream,
        "--max-retries",
        "1",
        "--backoff",
        "1ms",
    ]);
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).await.unwrap();
    (child, line.trim().rsplit("//").next().unwrap().to_owned())
}

#[tokio::test]
async fn the_gateway_drops_hop_by_hop_headers_and_leaves_an_sdk_its_own_retries() {
    let provider = Provider::new([Turn::status(503), body(503, "last"), Turn::reset()]);
    let server = provider.serve().await.unwrap();
    let (_gateway, address) = gateway(&format!("{}/base/", server.url())).await;
    for (status, says) in [(503, "last"), (502, "network")] {
        let request = http::Request::post(format!("http://{address}/v1/chat/completions?a=1"));
        let request =
            request.header("connection", "x-hop").header("x-hop", "1").header("x-end", "1");
        let response =
            hyper_client().request(request.body(Full::from("{}")).unwrap()).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers().get("x-should-retry")),
            (status, None)
        );
        assert!(
            str::from_utf8(&response.into_body().collect().await.unwrap().to_bytes())
                .unwrap()
                .contains(says)
        );
    }
    let seen = &provider.requests()[0];
    assert_eq!(seen.uri(), "/base/v1/chat/completions?a=1");
    assert!(seen.headers().contains_key("x-end") && !seen.headers().contains_key("x-hop"));
    assert!(server.url().ends_with(seen.headers()["host"].to_str().unwrap()));
}

#[tokio::test]
async fn a_client_that_leaves_the_gateway_cancels_its_call() {
    let upstream = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (_gateway, address) = gateway(&format!("http://{}", upstream.local_addr().unwrap())).await;
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(b"GET /v1/models HTTP/1.1\r\nhost: x\r\n\r\n").await.unwrap();
    let (mut forwarded, _) = upstream.accept().await.unwrap();
    drop(client);
    let closed =
        tokio::time::timeout(Duration::from_secs(30), forwarded.read_to_end(&mut Vec::new())).await;
    assert!(closed.is_ok());
}

#[tokio::test]
async fn a_flag_for_one_clock_outranks_the_stall_timeout() {
    for stall in ["--retry-stall-timeout-ms 30000", "--stall-timeout 30s"] {
        let output = program(&format!("--print-config --gap-timeout 5s {stall}")).output().await;
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        let clocks = ["\ngap_timeout = \"5s\"", "thinking_gap_timeout = \"30s\""];
        assert!(clocks.iter().all(|clock| printed.contains(clock)), "{printed}");
    }
}
