//! `retry-gateway run`.

use std::{os::unix::process::ExitStatusExt, process::Stdio};

use http_body_util::Full;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

use crate::support::{gateway::*, *};

/// Runs a shell `script`, with every provider's address at `upstream`.
fn run(script: &str, upstream: &str) -> Command {
    let mut command = program("run --backoff 1ms -- /bin/sh -c");
    command.arg(script).env("TMPDIR", env!("CARGO_TARGET_TMPDIR")).process_group(0);
    command.env("OPENAI_BASE_URL", format!("{upstream}/api/v1"));
    command.envs([("ANTHROPIC_BASE_URL", upstream), ("GOOGLE_GEMINI_BASE_URL", upstream)]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

async fn first_line(process: &mut Child) -> String {
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    timeout(LONG_ENOUGH, lines.next_line()).await.unwrap().unwrap().unwrap()
}

#[tokio::test]
async fn the_commands_calls_reach_its_earlier_addresses_with_patience_and_one_line_says_so() {
    let provider =
        Provider::new(std::iter::repeat_n(Turn::status(503), 8).chain([Turn::answer(TEXT)]));
    let server = provider.serve().await.unwrap();
    let script = "echo $OPENAI_BASE_URL $ANTHROPIC_BASE_URL $GOOGLE_GEMINI_BASE_URL; read status; exit $status";
    let mut process = run(script, server.url()).spawn().unwrap();
    let bases = first_line(&mut process).await;
    let paths = ["/chat/completions", "/v1/messages", "/v1beta/models/m:generateContent"];
    for (base, path) in bases.split(' ').zip(paths) {
        let call =
            http::Request::post(format!("{base}{path}")).body(Full::new(chat().body().clone()));
        assert!(read(client().request(call.unwrap()).await.unwrap()).await.1);
    }
    let reached: Vec<_> = provider.requests().iter().map(|r| r.uri().path().to_owned()).collect();
    assert_eq!(reached[8..], ["/api/v1/chat/completions", paths[1], paths[2]]);

    process.stdin.as_mut().unwrap().write_all(b"7\n").await.unwrap();
    let output = process.wait_with_output().await.unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    let (summary, log) = said.trim().split_once(". The log is in ").unwrap();
    assert_eq!(summary, "retry-gateway: 3 calls, 1 recovered (overload: 1), 0 failed");
    assert!(std::fs::read_to_string(log).unwrap().contains("retrying"));
    assert_eq!(output.status.code(), Some(7));
}

#[tokio::test]
async fn the_command_gets_its_signals_and_its_death_is_ours() {
    for (trap, signal, code, death) in [
        ("trap 'exit 3' TERM", "TERM", Some(3), None),
        ("trap 'exit 4' INT", "INT", Some(4), None),
        (":", "HUP", None, Some(1)),
    ] {
        let script = format!("{trap}; sleep 0.2; echo ready; while :; do sleep 0.05; done");
        let mut process = run(&script, "http://127.0.0.1:1").spawn().unwrap();
        first_line(&mut process).await;
        send_signal(&process, signal).await;
        let output = timeout(LONG_ENOUGH, process.wait_with_output()).await.unwrap().unwrap();
        assert_eq!((output.status.code(), output.status.signal()), (code, death));
        assert!(String::from_utf8(output.stderr).unwrap().contains("no call came through"));
    }
}

#[tokio::test]
async fn a_proxy_is_kept_away_from_the_gateway_and_a_missing_command_is_named() {
    let mut command = run("echo $no_proxy $NO_PROXY", "http://127.0.0.1:1");
    command.envs([("HTTP_PROXY", "http://127.0.0.1:1"), ("NO_PROXY", ".internal")]);
    assert_eq!(
        first_line(&mut command.spawn().unwrap()).await,
        ".internal,127.0.0.1 .internal,127.0.0.1"
    );

    let output = program("run -- no-such-agent")
        .env("TMPDIR", env!("CARGO_TARGET_TMPDIR"))
        .output()
        .await
        .unwrap();
    assert_eq!(output.status.code(), Some(127));
    assert!(String::from_utf8(output.stderr).unwrap().contains("no-such-agent"));
}
