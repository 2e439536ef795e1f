//! Where the gateway sends a request, for whom, and how much it holds.

use std::process::Stdio;

use futures::future::join_all;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::support::{gateway::*, *};

/// The whole response to a Chat request with this target and these header lines.
async fn post(address: &str, target: &str, headers: &str) -> String {
    let body = request(Dialect::Chat, false).body().clone();
    let head = format!(
        "POST {target} HTTP/1.1\r\n{headers}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn a_gateway_with_keys_refuses_a_foreign_origin_or_host_unless_it_is_allowed() {
    let server = Provider::new([Turn::answer(TEXT)]).serve().await.unwrap();
    let pool = file("guarded.toml", "fallbacks = [{ api_key_env = 'KEY' }]");
    let flags = format!("--config {pool} --admin 127.0.0.1:0 --allow-host llm.example");
    let mut gateway = Gateway::run(program(&flags).env("KEY", "dummy"), server.url()).await;
    let admin = gateway.announced("admin on").await;
    for (headers, is_served) in [
        ("origin: https://page.example", false),
        ("origin: null", false),
        ("origin: http://203.0.113.5", false),
        ("origin: http://localhost.page.example", false),
        ("host: page.example:8787", false),
        ("origin: http://localhost:3000", true),
        ("origin: http://[::1]:3000", true),
        ("host: 192.0.2.7:8787", true),
        ("host: host.docker.internal:8787", true),
        ("host: LLM.example\r\norigin: https://llm.example", true),
    ] {
        for (address, path) in [(&gateway.address, "/v1/chat/completions"), (&admin, "/live")] {
            let response = post(address, path, headers).await;
            let expected = if is_served { ["200 OK", ""] } else { ["403", "--allow-host"] };
            assert!(expected.iter().all(|part| response.contains(part)), "{headers}: {response}");
        }
    }
}

#[tokio::test]
async fn as_a_proxy_it_serves_its_upstreams_and_no_other_host() {
    let provider = Provider::new([Turn::answer(TEXT)]);
    let server = provider.serve().await.unwrap();
    let gateway = Gateway::start(server.url(), "").await;
    let own = format!("http://{}", gateway.address);
    for (origin, status) in [
        (server.url(), "200"),
        (&own, "200"),
        ("http://other.example", "403"),
        ("http://127.0.0.1:1", "403"),
    ] {
        let response =
            post(&gateway.address, &format!("{origin}/v1/chat/completions"), "x: y").await;
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{origin}: {response}");
    }
    assert_eq!(provider.requests().len(), 2);
}

#[tokio::test]
async fn an_answer_that_acted_and_was_cut_gets_a_status_that_no_sdk_retries() {
    let ran = r#"{"type":"response.output_item.done","item":{"type":"mcp_call"}}"#;
    let server = Provider::new([sse(&[ran]).cut_after(1)]).serve().await.unwrap();
    let gateway = Gateway::start(server.url(), "--delivery complete").await;
    let mcp = with_fields(request(Dialect::Responses, true), json!({"tools": [{"type": "mcp"}]}));
    assert_eq!(gateway.send(mcp).await.status(), 424);
}

#[tokio::test]
async fn over_the_budget_each_answer_is_whole_or_refused_and_all_of_it_comes_back() {
    let answer = Turn::answer(format!("{} ", "w".repeat(100_000)).repeat(10)).pace(secs(1) / 50);
    let server = Provider::new([answer]).serve().await.unwrap();
    let flags = "--delivery complete --max-buffered 3MiB --admin 127.0.0.1:0";
    let mut gateway = Gateway::start(server.url(), flags).await;
    let admin = gateway.announced("admin on").await;
    let ends = join_all((0..12).map(async |_| {
        let response = gateway.send(chat()).await;
        let status = response.status().as_u16();
        let (text, is_clean) = read(response).await;
        assert!(is_clean && text.contains(if status == 200 { "[DONE]" } else { "--max-buffered" }));
        status
    }));
    let ends = ends.await;
    assert!(ends.contains(&200) && ends.contains(&503), "{ends:?}");
    let emptied =
        async { while !page(&admin, "/metrics").await.contains("retry_buffered_bytes 0\n") {} };
    tokio::time::timeout(LONG_ENOUGH, emptied).await.unwrap();
}

/// Starts `run` over a shell that prints `variables`, and waits. Nothing can leave loopback.
#[cfg(unix)]
async fn bases(variables: &str, env: &[(&str, &str)]) -> (tokio::process::Child, Vec<String>) {
    let mut command = program("run --patience off --max-retries 0 -- /bin/sh -c");
    command.arg(format!("echo {variables}; read _")).env("TMPDIR", env!("CARGO_TARGET_TMPDIR"));
    command.env("HTTPS_PROXY", "http://127.0.0.1:1").envs(env.iter().copied());
    let mut process =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let line =
        BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    (process, line.split(' ').map(|base| base.trim_start_matches("http://").to_owned()).collect())
}

#[cfg(unix)]
#[tokio::test]
async fn a_guessed_upstream_gets_only_its_own_vendors_keys() {
    let (_process, bases) = bases("$OPENAI_BASE_URL $GOOGLE_GEMINI_BASE_URL", &[]).await;
    let (openai, google) = (bases[0].trim_end_matches("/v1"), &*bases[1]);
    for (address, target, headers, is_sent) in [
        (openai, "/v1/chat/completions", "authorization: Bearer sk-proj-dummy", true),
        (openai, "/v1/chat/completions", "authorization: Bearer a-routers-dummy", false),
        (
            openai,
            "/v1/chat/completions",
            "authorization: Bearer sk-proj-dummy\r\napi-key: dummy",
            false,
        ),
        (openai, "/v1/chat/completions", "x: no key", false),
        (google, "/v1beta/models/m:generateContent?key=AIzaDummy", "x: y", true),
        (google, "/v1beta/models/m:generateContent?key=dummy", "x: y", false),
    ] {
        let response = post(address, target, headers).await;
        // One that is sent fails at the closed proxy.
        let expected = if is_sent { ["502", "tunnel"] } else { ["403", "_BASE_URL"] };
        assert!(expected.iter().all(|part| response.contains(part)), "{headers}: {response}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn run_does_not_outrank_litellms_variable_or_an_anthropic_profile() {
    let provider = Provider::new([Turn::answer(TEXT)]);
    let server = provider.serve().await.unwrap();
    let env = [("OPENAI_API_BASE", server.url()), ("ANTHROPIC_PROFILE", "work")];
    let (_process, bases) =
        bases("$OPENAI_BASE_URL $ANTHROPIC_BASE_URL $OPENAI_API_BASE", &env).await;
    assert_eq!(bases.len(), 1);
    assert!(post(&bases[0], "/chat/completions", "x: y").await.contains("x-retry-attempts: 1"));
    assert_eq!(provider.requests().len(), 1);
}
