use tower_retry_hook::policy::{Target, fallback};

use crate::support::*;

fn models(provider: &Provider) -> Vec<String> {
    provider
        .requests()
        .into_iter()
        .map(|r| ModelRequest::from(r).model().unwrap().to_owned())
        .collect()
}

fn quota() -> Turn {
    Turn::error(429, "insufficient_quota", "No credit")
}

#[tokio::test(start_paused = true)]
async fn each_model_gets_fresh_retries_and_a_fresh_backoff() {
    for (dialect, stream) in forms() {
        let layer = Model::new().max_retries(1).policy(fallback(["b", "c"]));
        let (outcome, provider) = call(layer, request(dialect, stream), [Turn::status(503)]).await;
        assert_eq!(models(&provider), ["test-model", "test-model", "b", "b", "c", "c"]);
        let history = outcome.unwrap().history().clone();
        assert!(history.records().filter_map(Record::wait).all(|wait| wait <= secs(1)));
        assert_eq!(history.stop_reason(), Some(StopReason::Exhausted));
    }
}

#[tokio::test(start_paused = true)]
async fn it_moves_at_once_when_waiting_cannot_help() {
    for turn in [
        quota(),
        Turn::error(400, "context_length_exceeded", ""),
        Turn::status(429).header("retry-after", "500"),
    ] {
        let start = tokio::time::Instant::now();
        let (_, provider) =
            call(Model::new().policy(fallback(["b"])), chat(), [turn, Turn::answer(TEXT)]).await;
        assert_eq!(
            (models(&provider), start.elapsed()),
            (vec!["test-model".into(), "b".into()], secs(0))
        );
    }
    assert_eq!(ask(Model::new().policy(fallback(["b"])), chat(), [Turn::status(401)]).await.1, 1);
}

#[tokio::test(start_paused = true)]
async fn an_overruled_fallback_does_not_lose_its_place() {
    let layer = Model::new().retry_if(|a| a.number() == 1).policy(fallback(["b", "c"]));
    assert_eq!(
        models(&call(layer, chat(), [quota()]).await.1),
        ["test-model", "test-model", "b", "c"]
    );
}

#[tokio::test(start_paused = true)]
async fn credentials_go_nowhere_but_their_own_origin() {
    let mut request = request(Dialect::Gemini, true)
        .bearer_auth("home-1")
        .with_header("x-odd", "home-2")
        .with_header("host", "home-3");
    *request.uri_mut() =
        "https://a.example/v1/models/m:streamGenerateContent?key=home-4&alt=sse".parse().unwrap();
    let targets = [
        Target::endpoint("https://b.example/v2/models/n:generateContent?key=away-1")
            .unwrap()
            .with_header("x-key", "away-2")
            .unwrap(),
        Target::endpoint("http://a.example").unwrap(),
        Target::endpoint("https://a.example:8443").unwrap(),
        Target::endpoint("https://A.example:443").unwrap().with_model("o"),
        Target::model("p"),
    ];
    let (outcome, provider) =
        call(Model::new().policy(fallback(targets)), request, [quota()]).await;
    let requests = provider.requests();
    let seen = requests.iter().map(|r| {
        format!("{} {:?}", r.uri(), r.headers().values().map(|v| v.to_str()).collect::<Vec<_>>())
    });
    let secrets: Vec<_> =
        seen.map(|seen| (seen.matches("home-").count(), seen.matches("away-").count())).collect();
    assert_eq!(secrets, [(4, 0), (0, 2), (0, 0), (0, 0), (4, 0), (4, 0)]);
    assert_eq!(
        requests[1].uri(),
        "https://b.example/v2/models/n:streamGenerateContent?key=away-1&alt=sse"
    );
    assert_eq!(models(&provider), ["m", "n", "m", "m", "o", "p"]);
    assert!(!format!("{:?}", outcome.unwrap().history()).contains("away-"));
}

#[test]
fn a_base_url_takes_the_place_of_the_requests_own() {
    for (path, endpoint, expected) in [
        ("/v1/chat/completions", "/api/v1", "/api/v1/chat/completions"),
        ("/v1beta/openai/chat/completions", "/v1/", "/v1/chat/completions"),
        (
            "/openai/deployments/v2/chat/completions",
            "/v1beta/openai/",
            "/v1beta/openai/chat/completions",
        ),
        ("/v1beta/models/m:generateContent", "/proxy/v1", "/proxy/v1/models/m:generateContent"),
        ("/api/chat", "/ollama/", "/ollama/api/chat"),
        ("/v1/messages", "", "/v1/messages"),
        ("/v1/messages", "/vendor", "/vendor"),
    ] {
        let mut request = ModelRequest::post(format!("http://a{path}"), &()).unwrap();
        request.set_endpoint(&format!("http://b{endpoint}").parse().unwrap()).unwrap();
        assert_eq!(request.uri().to_string(), format!("http://b{expected}"));
    }
}

#[tokio::test(start_paused = true)]
async fn embeddings_go_neither_to_a_chat_endpoint_nor_to_another_model() {
    let endpoint = |url| Target::endpoint(url).unwrap();
    let targets =
        [endpoint("http://b/v1/chat/completions"), "other".into(), endpoint("http://c/v1")];
    let request = ModelRequest::post("http://a/v1/embeddings", &serde_json::json!({"model": "e"}));
    let (_, provider) =
        call(Model::new().policy(fallback(targets)), request.unwrap(), [quota()]).await;
    assert_eq!(models(&provider), ["e", "e"]);
    assert_eq!(provider.requests()[1].uri(), "http://c/v1/embeddings");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_name_another_model_keeps_its_own_error() {
    let signed = chat().with_header("authorization", "AWS4-HMAC-SHA256 Signature=1");
    let mut tuned = request(Dialect::Gemini, false);
    *tuned.uri_mut() = "http://a/v1beta/tunedModels/t:generateContent".parse().unwrap();
    for request in [signed, tuned] {
        let (reply, sent) = ask(Model::new().policy(fallback(["b"])), request, [quota()]).await;
        assert_eq!((reply.unwrap_err().kind(), sent), (ErrorKind::Quota, 1));
    }
}
