//! `retry-gateway check`.

use crate::support::{gateway::*, *};

async fn check(flags: &str) -> (Option<i32>, String) {
    let mut command = program(&format!("check {flags}"));
    command.envs([("MINE", "first-key"), ("SPARE", "second-key"), ("OPENAI_API_KEY", "usual")]);
    let output = command.output().await.unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn each_target_gets_one_request_and_a_row_without_its_key() {
    let revoked = body(401, r#"{"error":{"message":"second-key was revoked"}}"#);
    let provider = Provider::new([Turn::answer("OK"), Turn::status(503), revoked]);
    let server = provider.serve().await.unwrap();
    let config = file("check.toml", "fallbacks = ['b', 'other=c', { api_key_env = 'SPARE' }]");
    let flags = format!("--upstream {} --config {config} --key-env MINE a", server.url());
    let (status, printed) = check(&flags).await;
    let rows: Vec<_> = printed.lines().collect();
    assert!(
        rows[0].starts_with("ok      a at") && rows[1].starts_with("FAILED  b at"),
        "{printed}"
    );
    assert!(rows[2].contains("SPARE") && rows[2].contains("was revoked"), "{printed}");
    assert!(status == Some(1) && !printed.contains("-key"), "{printed}");
    assert_eq!(models(&provider), ["a", "b", "a"]);
}

#[tokio::test]
async fn every_dialect_can_be_checked_and_a_vendors_key_goes_to_no_other_host() {
    let provider = Provider::new([Turn::answer("OK")]);
    let server = provider.serve().await.unwrap();
    let table = |name| format!("[upstreams.{name}]\nurl = '{}/{name}/v1'\n", server.url());
    let config = file("tables.toml", &(table("openai") + &table("anthropic")));
    assert_eq!(check(&format!("--config {config} openai/a anthropic/b")).await.0, Some(0));
    let paths: Vec<_> = provider.requests().iter().map(|r| r.uri().path().to_owned()).collect();
    assert_eq!(paths, ["/openai/v1/chat/completions", "/anthropic/v1/messages"]);
    for dialect in ["responses", "gemini", "ollama"] {
        let checked = check(&format!("--upstream {} --dialect {dialect} m", server.url())).await;
        assert_eq!(checked.0, Some(0), "{}", checked.1);
    }
    assert_eq!(models(&provider), ["a", "b", "m", "m", "m"]);
    assert!(provider.requests().iter().all(|r| !r.headers().contains_key("authorization")));

    for (flags, says) in [("a", "NAME/MODEL"), ("--key-env MINE openai/a anthropic/b", "several")] {
        assert!(check(&format!("--config {config} {flags}")).await.1.contains(says));
    }
    assert_eq!(provider.requests().len(), 5);
}
