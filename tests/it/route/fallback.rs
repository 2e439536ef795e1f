use tower_retry_hook::policy::{Target, fallback};

use crate::support::*;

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

#[tokio::test(start_paused = true)]
async fn it_moves_when_a_wait_would_outlast_the_call() {
    for layer in [Model::new().call_timeout(secs(60)), Model::new().retry_for(secs(60))] {
        let script = [Turn::status(429).header("retry-after", "90"), Turn::answer(TEXT)];
        let (_, provider) = call(layer.policy(fallback(["b"])), chat(), script).await;
        assert_eq!(models(&provider), ["test-model", "b"]);
    }
}

fn keys(provider: &Provider) -> Vec<String> {
    let key = |r: &http::Request<_>| Some(r.headers().get("x-key")?.to_str().ok()?.to_owned());
    provider.requests().iter().map(|r| key(r).unwrap_or_default()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_key_that_a_policy_sets_replaces_the_callers_own_and_never_a_fallbacks() {
    let away = |model| Target::endpoint("http://b").unwrap().with_model(model);
    let keyed = |model, key| away(model).with_header("x-key", key).unwrap();
    let targets = [
        "m2".into(),
        "m3".into(),
        keyed("b1", "B"),
        keyed("b2", "B"),
        keyed("b3", "C"),
        away("b4"),
        "m4".into(),
    ];
    let layer = Model::new().policy(fallback(targets)).decide(|a| {
        let refresh = |request: &mut ModelRequest| {
            let key = format!("{}+", request.headers()["x-key"].to_str().unwrap());
            *request = request.clone().with_header("x-key", key);
        };
        match a.failure().map(ModelError::kind) {
            Some(ErrorKind::Auth) => Retry::because("stale").edit(refresh).into(),
            _ => Verdict::Pass,
        }
    });
    let script = [402, 401, 402, 402, 401, 402].map(Turn::status);
    let (_, provider) = call(layer, chat().with_header("x-key", "A"), script).await;
    assert_eq!(keys(&provider), ["A", "A", "A+", "A+", "B", "B", "B", "C", "", "A++"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_an_edit_builds_anew_stays_on_the_fallback() {
    let layer = Model::new().policy(fallback(["b", "c"])).decide(|a| match a.number() {
        2 => Retry::because("rebuilt").edit(|r| *r = chat().with_header("x-key", "new")).into(),
        _ => Verdict::Pass,
    });
    let (_, provider) = call(layer, chat(), [quota()]).await;
    assert_eq!(models(&provider), ["test-model", "b", "b", "c"]);
    assert_eq!(keys(&provider), ["", "", "new", "new"]);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_starts_with_the_plain_limits_on_silence() {
    let layer = Model::new().stall_timeout(secs(10)).max_retries(2).policy(fallback(["b"]));
    let error = ask(layer, chat(), [Turn::silence()]).await.0.unwrap_err();
    let took = error.history().records().map(|record| record.duration().as_secs());
    assert_eq!(took.collect::<Vec<_>>(), [10, 10, 20, 20, 40, 40]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_mends_the_request_comes_before_a_configured_fallback() {
    let mut config = Config::new();
    config.set("fallbacks", "b").unwrap();
    let shorten = |request: &mut ModelRequest| request.set_token_limit(1).unwrap();
    let layer = Model::new().config(&config).unwrap();
    let layer = layer.decide(move |_| Retry::because("too long").edit(shorten).into()).times(1);
    let (_, provider) =
        call(layer, chat(), [Turn::error(400, "context_length_exceeded", "")]).await;
    assert_eq!(models(&provider)[..3], ["test-model", "test-model", "b"]);
    assert!(sent(&provider)[2].contains(r#""max_tokens":1,"#));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_in_another_dialect_is_skipped_with_a_warning() {
    let log = crate::call::traces::log();
    for (dialect, other) in DIALECTS.into_iter().flat_map(|a| DIALECTS.map(|b| (a, b))) {
        let target = Target::endpoint(request(other, true).uri().to_string()).unwrap();
        let (_, sent) =
            ask(Model::new().policy(fallback([target])), request(dialect, true), [quota()]).await;
        assert_eq!(sent, if dialect == other { 2 } else { 1 }, "{dialect:?} to {other:?}");
    }
    assert_eq!(
        log.all().iter().filter(|line| line.contains("Chat-compatible")).count(),
        DIALECTS.len() * (DIALECTS.len() - 1)
    );
}

#[tokio::test(start_paused = true)]
async fn it_moves_when_this_target_cannot_serve_and_another_may() {
    for (turn, moves) in [
        (Turn::error(404, "model_not_found", ""), true),
        (Turn::error(404, "not_found_error", "model: old-model"), true),
        (Turn::error(400, "", "The model `old` has been decommissioned."), true),
        (Turn::status(503).header("x-should-retry", "false"), true),
        (Turn::error(400, "", "`top_k` is deprecated for this model."), false),
        (Turn::error(404, "not_found_error", "File not found: file_1"), true),
    ] {
        let (_, sent) =
            ask(Model::new().policy(fallback(["b"])), chat(), [turn.clone(), Turn::answer(TEXT)])
                .await;
        assert_eq!(sent, 1 + usize::from(moves), "{turn:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn messages_moves_between_anthropics_clouds_in_the_form_that_each_takes() {
    let vertex = "https://eu-aiplatform.googleapis.com/v1/projects/p/locations/eu";
    let targets = [
        Target::endpoint("https://r.services.ai.azure.com/anthropic/").unwrap(),
        Target::endpoint("https://eu-aiplatform.googleapis.com/v1").unwrap(),
        Target::endpoint("https://bedrock-runtime.eu.amazonaws.com/model/m/invoke").unwrap(),
        Target::endpoint("https://bedrock-mantle.eu.api.aws").unwrap(),
        Target::endpoint(vertex).unwrap().with_model("c@1"),
        Target::model("small"),
    ];
    let request = request(Dialect::Anthropic, true).with_header("anthropic-version", "2023-06-01");
    let (_, provider) = call(Model::new().policy(fallback(targets)), request, [quota()]).await;
    let forms = provider.requests().into_iter().map(|r| {
        let body = json_of(r.body());
        format!("{} {} {}", r.uri().path(), body["model"], body["anthropic_version"])
    });
    assert_eq!(
        forms.collect::<Vec<_>>(),
        [
            r#"/v1/messages "test-model" null"#,
            r#"/anthropic/v1/messages "test-model" null"#,
            r#"/anthropic/v1/messages "test-model" null"#,
            r#"/v1/projects/p/locations/eu/publishers/anthropic/models/c@1:streamRawPredict null "vertex-2023-10-16""#,
            r#"/v1/messages "small" null"#,
        ]
    );

    let mut back = ModelRequest::from(provider.requests().remove(3));
    back.headers_mut().clear();
    back.set_endpoint(&"https://api.anthropic.com".parse().unwrap()).unwrap();
    assert_eq!((back.uri().path(), back.model()), ("/v1/messages", Some("c@1")));
    assert_eq!(back.headers()["anthropic-version"], "2023-06-01");
}

#[test]
fn openais_regional_hosts_get_the_same_token_limit_field_as_its_main_one() {
    for (host, field) in
        [("eu.api.openai.com", "max_completion_tokens"), ("myapi.openai.com.example", "max_tokens")]
    {
        let mut request = ModelRequest::post(
            format!("https://{host}/v1/chat/completions"),
            &serde_json::json!({}),
        )
        .unwrap();
        request.set_token_limit(5).unwrap();
        assert_eq!(json_of(request.body())[field], 5);
    }
}
