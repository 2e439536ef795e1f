//! What the log and the admin listener say about a call.

use serde_json::json;

use crate::support::{gateway::*, *};

#[tokio::test]
async fn each_line_has_the_calls_id_and_the_last_says_what_retries_cost() {
    let answer = Turn::answer("{}");
    let refused = Turn::status(503).header("x-request-id", "req_lost");
    let script = [refused, Turn::answer("no JSON"), answer.clone().cut_after(1), answer];
    let server = Provider::new(script).serve().await.unwrap();
    let mut gateway = Gateway::start(server.url(), "--log-json --require-json").await;
    let response = gateway.send(chat().with_header("x-request-id", "mine")).await;
    let id = response.headers()["x-retry-call"].to_str().unwrap().to_owned();
    assert!(read(response).await.1);
    let retry = gateway.line_with("retrying").await;
    assert!(retry.contains(&id) && retry.contains("req_lost"), "{retry}");
    let last = json_of(gateway.line_with(r#""message":"call""#).await.as_bytes());
    assert_eq!((&last["call"], &last["clients_id"]), (&json!(id), &json!("mine")));
    assert_eq!(last["unreported_attempts"], 2);
    let tokens = |name: &str| last[name].as_u64().unwrap();
    assert!((1..tokens("output_tokens")).contains(&tokens("discarded_output_tokens")), "{last}");
}

#[tokio::test]
async fn lines_about_a_stream_that_has_begun_have_its_id_at_any_level() {
    for level in ["info", "warn"] {
        let script = [Turn::answer(TEXT).cut_after(2), Turn::status(400)];
        let server = Provider::new(script).serve().await.unwrap();
        let flags = format!("--delivery resume --log-level {level}");
        let mut gateway = Gateway::start(server.url(), &flags).await;
        let response = gateway.send(chat()).await;
        let id = response.headers()["x-retry-call"].to_str().unwrap().to_owned();
        read(response).await;
        for words in ["retrying", "failed after it had begun"] {
            let line = gateway.line_with(words).await;
            assert!(line.contains(&id), "{line}");
        }
    }
}

#[tokio::test]
async fn calls_are_counted_by_outcome_and_a_fallback_that_never_answers_has_its_label() {
    let (fine, spent) = (Turn::answer(TEXT), Turn::status(402));
    let script = [
        fine.clone(),
        Turn::status(503),
        fine.clone(),
        spent.clone(),
        Turn::status(404),
        fine,
        spent,
    ];
    let server = Provider::new(script).serve().await.unwrap();
    let flags = "--admin 127.0.0.1:0 --fallback-model misspelt --fallback-model backup";
    let mut gateway = Gateway::start(server.url(), flags).await;
    let admin = gateway.announced("admin on").await;
    for _ in 0..4 {
        read(gateway.send(chat()).await).await;
    }
    let metrics = page(&admin, "/metrics").await;
    for outcome in ["ok", "recovered", "fallback", "failed"] {
        let line = format!(r#"retry_calls_total{{upstream="default",outcome="{outcome}"}} 1"#);
        assert!(metrics.contains(&line), "{metrics}");
    }
    assert!(metrics.contains(r#"{model="misspelt",outcome="invalid_request"} 1"#), "{metrics}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_gateway_that_drains_is_live_but_not_ready() {
    let server = Provider::new([Turn::answer(TEXT).pace(secs(1))]).serve().await.unwrap();
    let mut gateway = Gateway::start(server.url(), "--admin 127.0.0.1:0").await;
    let admin = gateway.announced("admin on").await;
    let _open = gateway.send(chat()).await;
    assert_eq!(page(&admin, "/ready").await, "ok\n");
    gateway.signal("TERM").await;
    gateway.line_with("draining").await;
    assert_eq!(page(&admin, "/ready").await, "draining\n");
    assert_eq!(page(&admin, "/live").await, "ok\n");
}

#[tokio::test]
async fn a_gateway_warns_only_if_it_has_keys_and_listens_beyond_loopback() {
    let pool = "fallbacks = [{ api_key_env = 'KEY' }]";
    for (listen, content, warns) in [
        ("0.0.0.0", pool, true),
        ("0.0.0.0", "fallbacks = ['a']", false),
        ("127.0.0.1", pool, false),
    ] {
        let config = file("exposed.toml", content);
        let mut command =
            program(&format!("--listen {listen}:0 --upstream http://127.0.0.1:1 --max-retries 0"));
        let mut gateway = Gateway::spawn(command.args(["--config", &config]).env("KEY", "k")).await;
        gateway.address = gateway.address.replace("0.0.0.0", "127.0.0.1");
        gateway.send(chat().with_header("origin", "https://a.example")).await;
        assert_eq!(gateway.line_with(" ").await.contains("can spend the keys"), warns, "{listen}");
    }
}
