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
    let (calls, cost) = summary.split_once(". ").unwrap();
    assert_eq!(calls, "retry-gateway: 3 calls, 1 recovered (overload: 1), 0 failed");
    assert_eq!(cost, "Discarded tokens: 0; attempts that reported none: 8");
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

async fn post(base: &str) -> http::StatusCode {
    let call = http::Request::post(format!("{base}/chat/completions"));
    let response =
        client().request(call.body(Full::new(chat().body().clone())).unwrap()).await.unwrap();
    let status = response.status();
    read(response).await;
    status
}

#[tokio::test]
async fn an_upstream_that_was_never_reached_gets_one_attempt() {
    let mut command = run("echo $OPENAI_BASE_URL; read _", "http://127.0.0.1:1");
    let mut process = command.spawn().unwrap();
    let call = http::Request::post(format!("{}/chat/completions", first_line(&mut process).await));
    let response =
        client().request(call.body(Full::new(chat().body().clone())).unwrap()).await.unwrap();
    assert!(response.status() == 502 && response.headers()["x-retry-attempts"] == "1");
}

#[tokio::test]
async fn a_wait_is_shown_and_the_last_line_has_the_fallbacks_and_the_call_that_was_aborted() {
    let later = Turn::status(429).header("retry-after", "60");
    let server =
        Provider::new([Turn::status(403), Turn::answer(TEXT), later]).serve().await.unwrap();
    let mut command = run("echo $OPENAI_BASE_URL; read _", server.url());
    let mut process = command.env("RETRY_FALLBACKS", "spare").spawn().unwrap();
    let base = first_line(&mut process).await;
    assert_eq!(post(&base).await, 200);
    tokio::spawn(async move { post(&base).await });
    let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
    let wait = timeout(LONG_ENOUGH, lines.next_line()).await.unwrap().unwrap().unwrap();
    assert!(wait.contains("rate limit: waiting") && wait.contains("next try in"), "{wait}");
    drop(process.stdin.take());
    let last = lines.next_line().await.unwrap().unwrap();
    assert!(last.contains("1 failed. Fallbacks answered (spare at 127.0.0.1"), "{last}");
}

#[tokio::test]
async fn an_agent_gets_what_it_needs_unless_its_user_has_chosen_otherwise() {
    use std::{fs, os::unix::fs::symlink};
    let (key, none) = (Some("CODEX_API_KEY"), ("x", ""));
    let own_pi = r#"{"providers": {"openai": {"baseUrl": "http://own.example"}}}"#;
    let google = r#"{"security": {"auth": {"selectedType": "oauth-personal"}}} // mine"#;
    // What the agent's arguments, variables and extension must hold, and what they must not.
    for (agent, variable, (path, content), has, lacks) in [
        ("codex exec", key, none, "-c openai_base_url=\"http://127.0.0.1", "do not go"),
        ("codex exec", key, (".codex/config.toml", "model_provider = 'own'"), "do not go", "-c "),
        ("codex exec", None, (".codex/auth.json", r#"{"tokens": {}}"#), "ChatGPT", "-c "),
        ("pi", None, none, "registerProvider(\"openai\"", "do not go"),
        ("pi", None, (".pi/agent/models.json", own_pi), "(\"anthropic\"", "(\"openai\""),
        ("gemini", Some("GEMINI_API_KEY"), none, "OVERRIDE=gemini-api-key", "do not go"),
        (
            "gemini",
            Some("GEMINI_API_KEY"),
            (".gemini/settings.json", google),
            "do not go",
            "GEMINI_BASE",
        ),
        (
            "codex exec -p own",
            key,
            (".codex/own.config.toml", "openai_base_url = 'x'"),
            "do not go",
            "openai_base_url",
        ),
        (
            "codex exec -p other",
            key,
            (".codex/own.config.toml", "openai_base_url = 'x'"),
            "-c ",
            "do not go",
        ),
        (
            "codex exec -p own",
            key,
            (".codex/config.toml", "profiles.own.model_provider = 'x'"),
            "do not go",
            "OPENAI_BASE_URL",
        ),
        ("codex exec", key, (".codex/config.toml", "not TOML"), "do not go", "-c "),
        ("pi --agent-dir d list", None, none, "--agent-dir d list", "registerProvider"),
        (
            "claude",
            None,
            (".claude/settings.json", r#"{"env": {"ANTHROPIC_BASE_URL": "x"}}"#),
            "do not go",
            "ANTHROPIC_BASE_URL=",
        ),
        ("claude --fallback-model sonnet", None, none, "refusals are left to it", "do not go"),
        ("node", Some("AZURE_OPENAI_ENDPOINT"), none, "do not go", "OPENAI_BASE_URL="),
        ("claude", None, none, "ENABLE_TOOL_SEARCH=true", "do not go"),
        ("claude", Some("ENABLE_TOOL_SEARCH"), none, "ENABLE_TOOL_SEARCH=own", "do not go"),
    ] {
        let (agent, arguments) = agent.split_once(' ').unwrap_or((agent, ""));
        let home = tempfile::tempdir().unwrap();
        fs::create_dir_all(home.path().join(path).parent().unwrap()).unwrap();
        fs::write(home.path().join(path), content).unwrap();
        symlink(
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/agent"),
            home.path().join(agent),
        )
        .unwrap();
        let mut command = program("run --");
        command
            .arg(home.path().join(agent))
            .args(arguments.split_whitespace())
            .env_clear()
            .env("PATH", "/usr/bin:/bin");
        command.envs([("HOME", home.path()), ("TMPDIR", home.path())]);
        let output = command.envs(variable.map(|name| (name, "own"))).output().await.unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains(has) && !said.contains(lacks), "{agent} {path}: {said}");
    }
}

#[tokio::test]
async fn the_last_line_says_what_was_injected_and_what_would_have_helped() {
    let server = Provider::new([Turn::answer(TEXT)]).serve().await.unwrap();
    let mut command = program("run --inject cut,stall -- /bin/sh -c");
    command.arg("echo $OPENAI_BASE_URL; read line").env("TMPDIR", env!("CARGO_TARGET_TMPDIR"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = command.env("OPENAI_BASE_URL", server.url()).spawn().unwrap();
    let call = http::Request::post(first_line(&mut process).await + "/chat/completions");
    let call = call.body(Full::new(chat().body().clone())).unwrap();
    assert!(!read(client().request(call).await.unwrap()).await.1);
    let said = String::from_utf8(process.wait_with_output().await.unwrap().stderr).unwrap();
    for words in ["1 failed", "--delivery complete", "Injected: cut. Never struck: stall."] {
        assert!(said.contains(words), "{said}");
    }
}
