//! Real agents through the installed gateway, with short clocks. `run` installs them.

use std::{fs, time::Duration};

use http_body_util::BodyExt;
use serde_json::json;
use tokio::{process::Command, time::timeout};
use tower::ServiceExt;
use tower_retry_hook::{
    Dialect,
    testing::{self, Provider, Turn},
};

const TEXT: &str = "The keeper climbed the stairs at dusk and lit the lamp.";

async fn finishes(flags: &str, script: &str, turns: &[Turn]) -> bool {
    run(flags, script, turns).await.is_some_and(|printed| printed.contains(TEXT))
}

/// Runs a shell `script` under `retry-gateway run`, and returns what it printed if it succeeded.
async fn run(flags: &str, script: &str, turns: &[Turn]) -> Option<String> {
    run_at(&Provider::new(turns.to_vec()), flags, script).await
}

async fn run_at(provider: &Provider, flags: &str, script: &str) -> Option<String> {
    let server = provider.serve().await.unwrap();
    let home = tempfile::tempdir().unwrap();
    fs::create_dir_all(home.path().join(".pi/agent")).unwrap();
    fs::write(home.path().join("note.txt"), "A note.").unwrap();
    let upstream = format!("[upstreams.anthropic]\nurl = '{}'", server.url());
    fs::write(home.path().join("gateway.toml"), upstream).unwrap();
    let clocks = json!({"httpIdleTimeoutMs": 2000, "retry": {"baseDelayMs": 10, "maxRetries": 1}});
    fs::write(home.path().join(".pi/agent/settings.json"), clocks.to_string()).unwrap();

    let mut command = Command::new("retry-gateway");
    command
        .args(["run", "--backoff", "10ms", "--config", "gateway.toml"])
        .args(flags.split_whitespace())
        .arg("--");
    // `run` knows an agent by its name.
    match script.strip_prefix("pi ") {
        Some(arguments) => command.arg("pi").args(arguments.split(' ')),
        None => command.args(["sh", "-c", script]),
    };
    command.env_clear().current_dir(home.path()).kill_on_drop(true);
    command.env("PATH", std::env::var("AGENTS_PATH").unwrap() + ":/usr/bin:/bin");
    command.envs([("HOME", home.path()), ("TMPDIR", home.path())]);
    command.env("HERE", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents"));
    command.env("OPENAI_BASE_URL", format!("{}/v1", server.url()));
    command.env("GOOGLE_GEMINI_BASE_URL", server.url()).env("PROVIDER", server.url());
    command.env("MODULES", concat!(env!("CARGO_MANIFEST_DIR"), "/.cache/agents/node_modules"));
    let keys = [
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "GEMINI_API_KEY",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
    ];
    command.envs(keys.map(|name| (name, "dummy"))).env("AWS_DEFAULT_REGION", "us-east-1");
    command
        .envs(["PI_OFFLINE", "PI_SKIP_VERSION_CHECK"].map(|name| (name, "1")))
        .env("PI_TELEMETRY", "0");
    command.stdin(std::process::Stdio::null());
    let output = timeout(Duration::from_secs(120), command.output()).await.unwrap().unwrap();
    eprintln!("{flags}: {}", String::from_utf8_lossy(&output.stderr));
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

const PI: &str = "pi --provider anthropic --model claude-sonnet-4-5 -p Read note.txt.";
const STRANDS: &str = r#"python "$HERE/strands_agent.py" openai"#;
/// The scripted provider speaks every dialect at one address.
const STRANDS_ON_BEDROCK: &str = r#"AWS_ENDPOINT_URL_BEDROCK_RUNTIME=$ANTHROPIC_BASE_URL python "$HERE/strands_agent.py" bedrock"#;

fn reads() -> Turn {
    Turn::answer("").tool_call("read", r#"{"path":"note.txt"}"#)
}

#[tokio::test]
#[ignore = "needs tests/agents/run"]
async fn agents_outlast_an_outage_a_cut_and_an_answer_that_is_slower_than_their_clocks() {
    let answer = Turn::answer(TEXT);
    // These spend the retries. Each further refusal takes a second of the clients' two.
    let mut turns = vec![Turn::status(503); 6];
    turns.extend([
        reads().overload_after(0),
        reads().cut_after(1),
        reads(),
        answer.clone().cut_after(3),
    ]);
    turns.push(answer.pace(Duration::from_millis(400)));
    for agent in [PI, STRANDS, STRANDS_ON_BEDROCK] {
        let flags = "--delivery complete --max-backoff 20ms --health=false --keep-alive";
        assert!(finishes(&format!("{flags} 300ms"), agent, &turns).await, "{agent}");
        assert!(!finishes(&format!("{flags} off"), agent, &turns).await, "{agent}");
    }
}

#[tokio::test]
#[ignore = "needs tests/agents/run"]
async fn the_readme_shows_how_real_clients_do_under_injected_faults() {
    let sdk = |name| format!(r#"python "$HERE/stream.py" {name}"#);
    let clients = [
        ("OpenAI's SDK", sdk("openai")),
        ("Anthropic's SDK", sdk("anthropic")),
        ("Google's SDK", sdk("gemini")),
        ("Strands", STRANDS.replace("openai", "defaults")),
    ];
    let turns = &[Turn::answer(TEXT)];
    let mut table = String::new();
    for (name, script) in &clients {
        let cells = ["--unprotected", "--delivery complete"].into_iter().flat_map(|mode| {
            ["outage=20s", "cut"].map(|fault| async move {
                let flags = format!("--inject {fault} {mode}");
                if finishes(&flags, script, turns).await { "finishes" } else { "fails" }
            })
        });
        table += &format!("| {name} | {} |\n", futures::future::join_all(cells).await.join(" | "));
    }
    println!("{table}");
    assert!(include_str!("../../README.md").contains(&table));
}

#[tokio::test]
#[ignore = "needs tests/agents/run"]
async fn pi_retries_after_a_cut_and_after_our_error_event() {
    let answer = Turn::answer(TEXT);
    for half in [answer.clone().cut_after(3), answer.clone().end_after(3)] {
        assert!(finishes("", PI, &[reads(), half, answer.clone()]).await);
    }
}

/// That SDK hands any error event to its caller, and raises only at the broken connection.
#[tokio::test]
#[ignore = "needs tests/agents/run"]
async fn google_genai_gives_the_reason_for_an_interaction_that_ends_early_and_then_raises() {
    let printed = run("", r#"python "$HERE/interactions.py""#, &[Turn::answer(TEXT).end_after(3)])
        .await
        .unwrap();
    assert!(
        printed.starts_with("connection lost: cut") && printed.ends_with("and it raised\n"),
        "{printed}"
    );
}

#[tokio::test]
#[ignore = "needs tests/agents/run"]
async fn after_a_cut_an_sdk_raises_the_class_that_it_raises_alone() {
    for sdk in ["openai", "anthropic", "gemini"] {
        let alone = "OPENAI_BASE_URL=$PROVIDER/v1 ANTHROPIC_BASE_URL=$PROVIDER GOOGLE_GEMINI_BASE_URL=$PROVIDER";
        let script =
            format!(r#"python "$HERE/stream.py" {sdk}; {alone} python "$HERE/stream.py" {sdk}"#);
        let turn = Turn::answer(TEXT).pace(Duration::from_millis(20)).cut_after(3);
        let printed = run("", &script, &[turn]).await.unwrap();
        let (through, alone) = printed.trim_end().split_once('\n').unwrap();
        assert!(through == alone && through.starts_with("raised"), "{printed}");
    }
}

#[tokio::test]
#[ignore = "needs tests/agents/run"]
async fn an_sdk_sits_out_a_wait_that_is_longer_than_its_timeout_as_it_does_alone() {
    let turns = [Turn::status(429).header("retry-after", "40"), Turn::answer(TEXT)];
    let script = r#"python "$HERE/timeout.py""#;
    let alone = format!("OPENAI_BASE_URL=$PROVIDER/v1 {script}");
    let (through, alone) = tokio::join!(run("", script, &turns), run("", &alone, &turns));
    println!("through the gateway: {through:?}, alone: {alone:?}");
    assert!(through.unwrap().contains(TEXT) && alone.unwrap().contains(TEXT));
}

#[tokio::test]
#[ignore = "needs tests/agents/run"]
async fn anthropics_node_sdk_gets_its_ending_if_that_is_late_or_never_comes() {
    let request = testing::request(Dialect::Anthropic, true);
    let response = Provider::new([Turn::answer(TEXT)])
        .oneshot(request.map(http_body_util::Full::new))
        .await
        .unwrap();
    let whole = response.into_body().collect().await.unwrap().to_bytes();
    let (answer, ending) =
        whole.split_at(str::from_utf8(&whole).unwrap().find("event: message_stop").unwrap());
    let stream = Turn::raw(200, [answer.to_vec(), ending.to_vec()])
        .header("content-type", "text/event-stream");
    for turn in [stream.clone().pace(Duration::from_secs(3)), stream.cut_after(1)] {
        assert!(finishes("", &node("anthropic"), &[turn]).await);
    }
}

#[tokio::test]
#[ignore = "needs tests/agents/run"]
async fn vercels_sdk_reaches_anthropic_through_a_base_url_with_no_version() {
    let provider = Provider::new([Turn::answer(TEXT)]);
    assert!(run_at(&provider, "", &node("vercel")).await.unwrap().contains(TEXT));
    assert_eq!(provider.requests()[0].uri().path(), "/v1/messages");
}

#[tokio::test]
#[ignore = "needs tests/agents/run"]
async fn googles_sdks_read_through_our_filler() {
    let slow = [Turn::answer(TEXT).pace(Duration::from_millis(250))];
    for script in [r#"python "$HERE/stream.py" gemini"#, &node("gemini")] {
        assert!(finishes("--keep-alive 100ms", script, &slow).await, "{script}");
    }
}

/// The scripted provider leaves out some fields that the types require, so a whole answer of its own
/// shows which refusals are not ours.
#[tokio::test]
#[ignore = "needs tests/agents/run"]
async fn each_event_that_we_write_has_the_official_sdks_type() {
    let answer = Turn::answer(TEXT).reasoning("Let me see.");
    let slow = answer.clone().pace(Duration::from_millis(250));
    for dialect in ["chat", "responses", "anthropic", "gemini"] {
        let script = format!(r#"python "$HERE/own_events.py" {dialect}"#);
        let whole = run("", &script, std::slice::from_ref(&answer)).await.unwrap();
        for (flags, turns, fails) in [
            ("--keep-alive 100ms", vec![slow.clone().end_after(5)], true),
            (
                "--keep-alive 100ms --patience 0 --max-retries 0 --delivery complete",
                vec![slow.clone().end_after(2)],
                true,
            ),
            ("--delivery resume", vec![answer.clone().cut_after(9), Turn::continues(TEXT)], false),
            ("--delivery resume", vec![answer.clone().cut_after(2), answer.clone()], false),
        ] {
            let ours = run(flags, &script, &turns).await.unwrap();
            assert_eq!(
                ours.lines().any(|name| name == "error"),
                fails,
                "{dialect} {flags}: {ours}"
            );
            let refused = ours.lines().filter(|line| line.starts_with("refused:"));
            let new: Vec<_> = refused.filter(|line| !whole.contains(line)).collect();
            assert!(new.is_empty(), "{dialect} {flags}: {new:#?}");
        }
    }
}

/// Node looks for packages beside the script.
fn node(sdk: &str) -> String {
    format!(r#"ln -s "$MODULES" . && cp "$HERE/stream.mjs" . && node stream.mjs {sdk}"#)
}
