//! Which requests move, what goes with them, and the way home.

use serde_json::{Value, json};
use tower::{Layer, ServiceExt};
use tower_retry_hook::policy::{Target, fallback};

use crate::support::{fleet::*, *};

/// Health and hedging, off and on. Neither may change where a request can go.
fn modes() -> [Model; 4] {
    let (plain, hedged) = (Model::new(), Model::new().hedge_after(ms(50)));
    [plain.clone(), plain.health(true), hedged.clone(), hedged.health(true)]
}

fn key(key: &str) -> Target {
    Target::original().bearer_auth(key).unwrap()
}

fn elsewhere() -> Target {
    Target::endpoint("https://other.example").unwrap().bearer_auth("theirs").unwrap()
}

fn spent() -> Turn {
    Turn::error(429, "insufficient_quota", "No credit.")
}

fn to(method: &str, path: &str, body: Value) -> ModelRequest {
    let request = http::Request::builder().method(method).uri(format!("https://own.example{path}"));
    ModelRequest::from(request.body(body.to_string()).unwrap()).bearer_auth("own")
}

fn post(path: &str, body: Value) -> ModelRequest {
    to("POST", path, body)
}

/// Whether `request` reaches another key, another model and another origin, when its own target is
/// slow and then limits it. It is sent twice, so that health has learnt something.
async fn reach(layer: Model, request: &ModelRequest, for_http: bool) -> [bool; 3] {
    let mut reached = [false; 3];
    for (target, reached) in [key("second"), "m2".into(), elsewhere()].into_iter().zip(&mut reached)
    {
        let is_own = |seen: &Seen| seen.key == "Bearer own" && seen.model != "m2";
        let fleet = Fleet::new(|_| Turn::status(429).header("retry-after", "1").delay(ms(100)));
        let layer = layer.clone().max_retries(1).policy(fallback([target]));
        let http = layer.clone().for_http().layer(fleet.clone());
        let model = layer.layer(fleet.clone());
        for _ in 0..2 {
            let forwarded = http::Request::from(request.clone()).map(http_body_util::Full::new);
            match for_http {
                true => drop(http.clone().oneshot(forwarded).await),
                false => drop(one(&model, request.clone()).await),
            }
        }
        *reached = !fleet.seen().iter().all(is_own);
    }
    reached
}

async fn assert_reach(requests: &[ModelRequest], expected: [bool; 3]) {
    for request in requests {
        for (mode, layer) in modes().into_iter().enumerate() {
            for for_http in [false, true] {
                let reached = reach(layer.clone(), request, for_http).await;
                assert_eq!(reached, expected, "{mode} {for_http} {request:?} {:?}", request.body());
            }
        }
    }
}

fn chat_with(content: Value) -> ModelRequest {
    let turn = json!({"role": "user", "content": content});
    post("/v1/chat/completions", json!({"model": "m", "messages": [turn]}))
}

fn responses(fields: Value) -> ModelRequest {
    with_fields(post("/v1/responses", json!({"model": "m", "input": "Hi"})), fields)
}

fn gemini(part: Value) -> ModelRequest {
    post("/v1beta/models/m:generateContent", json!({"contents": [{"parts": [part]}]}))
}

fn messages(block: Value) -> ModelRequest {
    let turn = json!({"role": "user", "content": [block]});
    post("/v1/messages", json!({"model": "m", "max_tokens": 9, "messages": [turn]}))
}

#[tokio::test(start_paused = true)]
async fn a_request_for_text_goes_anywhere() {
    let schema = json!({"properties": {"file_id": {"type": "string"}}});
    let requests = [
        chat_with(json!("What is a file_id?")),
        post("/v1/completions", json!({"model": "m", "prompt": "Once"})),
        responses(json!({"tools": [{"type": "function", "name": "f", "parameters": schema}]})),
        responses(json!({"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]})),
        responses(json!({"previous_response_id": null})),
        responses(
            json!({"tools": [{"type": "web_search", "filters": {"allowed_domains": ["a.example"]}}]}),
        ),
        responses(
            json!({"tools": [{"type": "next_years_tool"}], "resumption": {"type": "enabled"}}),
        ),
        responses(json!({"audio": {"voice": "alloy"}})),
        responses(json!({"tools": [{"type": "web_search", "image_settings": {"caption": true}}]})),
        responses(json!({"tools": [{"type": "web_fetch_20260318", "response_inclusion": "full"}]})),
        responses(json!({"tools": [{"type": "advisor_20260301", "caching": {"ttl": "1h"}}]})),
        responses(json!({"tools": [{"type": "wait_20261101", "max_wait_seconds": 9}]})),
        responses(
            json!({"tools": [{"type": "browser_toolset", "configs": {"zoom": {"enabled": true}}}]}),
        ),
        responses(json!({"tools": [{"googleSearch": {"searchTypes": {"imageSearch": {}}}}]})),
        responses(json!({"tools": [{"googleMaps": {"enableWidget": true}}]})),
        responses(json!({"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}})),
        with_fields(gemini(json!({"text": "Hi"})), json!({"tools": [{"googleSearch": {}}]})),
        messages(json!({"type": "tool_use", "id": "t", "name": "f", "input": {"file_id": "7"}})),
        gemini(json!({"fileData": {"fileUri": "https://www.youtube.com/watch?v=1"}})),
    ];
    assert_reach(&requests, [true; 3]).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_computes_goes_anywhere_but_to_another_model() {
    let computes = |path| post(path, json!({"model": "m", "input": "x"}));
    let paths = ["/v1/audio/speech", "/v1/images/generations", "/v1/messages/count_tokens"];
    assert_reach(&paths.map(computes), [true, false, true]).await;
    let speech = json!({"contents": [], "generationConfig": {"responseModalities": ["AUDIO"]}});
    let others = [computes("/v1/embeddings"), post("/v1beta/models/m:generateContent", speech)];
    assert_reach(&others, [true, false, true]).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_names_something_stored_changes_only_its_model() {
    let document = json!({"type": "document", "source": {"type": "file", "file_id": "f"}});
    let upload = "https://generativelanguage.googleapis.com/v1beta/files/f";
    let shell =
        |environment| responses(json!({"tools": [{"type": "shell", "environment": environment}]}));
    let requests = [
        responses(json!({"previous_response_id": "r"})),
        responses(json!({"conversation": "c"})),
        responses(json!({"prompt": {"id": "p"}})),
        responses(json!({"background": true})),
        responses(json!({"context_management": [{"type": "compaction"}]})),
        responses(json!({"context_management": {"edits": [{"type": "compact_20260112"}]}})),
        responses(json!({"input": [{"type": "compaction_trigger"}]})),
        responses(json!({"guardrailConfig": {"guardrailIdentifier": "g"}})),
        responses(json!({"guardrail_config": {"guardrail_identifier": "g"}})),
        responses(json!({"previousInteractionId": "i"})),
        responses(json!({})).with_header("x-amzn-bedrock-guardrailidentifier", "g"),
        responses(json!({"input": [{"type": "item_reference", "id": "i"}]})),
        responses(json!({"input": [{"content": [{"type": "input_file", "file_id": "f"}]}]})),
        responses(json!({"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]})),
        responses(json!({"tools": [{"type": "code_interpreter", "container": "c"}]})),
        responses(
            json!({"tools": [{"type": "mcp", "server_label": "a", "headers": {"key": "k"}}]}),
        ),
        responses(json!({"tools": [{"type": "mcp", "tunnel_id": "t"}]})),
        responses(json!({"tools": [{"type": "next_years_tool", "vault": "v"}]})),
        responses(
            json!({"input": [{"type": "additional_tools", "tools": [{"type": "mcp", "authorization": "t"}]}]}),
        ),
        shell(json!({"file_ids": ["f"]})),
        shell(json!({"skills": [{"type": "skill_reference", "skill_id": "s"}]})),
        shell(json!({"network_policy": {"type": "allowlist", "domain_secrets": [{"value": "s"}]}})),
        responses(json!({"mcp_servers": [{"url": "https://mcp.example"}]})),
        responses(json!({"resumption": {"type": "enabled", "token": "t"}})),
        responses(json!({"fallback_credit_token": "t"})),
        post("/v1beta/interactions", json!({"model": "m", "agent": "mine", "input": "Hi"})),
        post(
            "/v1beta/interactions",
            json!({"model": "m", "input": [{"type": "function_result", "result": [{"type": "image", "uri": upload}]}]}),
        ),
        with_fields(gemini(json!({"text": "Hi"})), json!({"continuationToken": "t"})),
        with_fields(
            gemini(json!({"text": "Hi"})),
            json!({"tools": [{"retrieval": {"vertexRagStore": {"ragResources": ["r"]}}}]}),
        ),
        gemini(json!({"function_response": {"parts": [{"file_data": {"file_uri": upload}}]}})),
        chat_with(json!([{"type": "file", "file": {"file_id": "f"}}])),
        messages(document.clone()),
        messages(json!({"type": "tool_result", "tool_use_id": "t", "content": [document]})),
        gemini(json!({"fileData": {"fileUri": upload}})),
        gemini(json!({"file_data": {"file_uri": "gs://bucket/f"}})),
        with_fields(gemini(json!({"text": "Hi"})), json!({"cachedContent": "cachedContents/c"})),
    ];
    assert_reach(&requests, [false, true, false]).await;
    let file = json!({"content": {"parts": [{"fileData": {"fileUri": upload}}]}});
    let computes = [
        post("/v1beta/models/m:embedContent", file),
        post("/v1/responses/compact", json!({"model": "m", "input": "Hi"})),
        post("/v1/audio/speech", json!({"model": "m", "voice": {"id": "voice_1"}})),
        post("/v1/responses/input_tokens", json!({"model": "m", "previous_response_id": "r"})),
    ];
    assert_reach(&computes, [false; 3]).await;
}

#[tokio::test(start_paused = true)]
async fn what_manages_an_account_stays() {
    let body = || json!({"model": "m"});
    let requests = [
        post("/v1/files", body()),
        post("/v1/uploads/u/parts", body()),
        post("/v1/batches", body()),
        post("/v1/messages/batches", body()),
        post("/v1/fine_tuning/jobs", body()),
        post("/v1/vector_stores/v/search", body()),
        post("/v1beta/models/m:batchGenerateContent", body()),
        to("GET", "/v1/models", body()),
        to("DELETE", "/v1/responses/r", body()),
    ];
    assert_reach(&requests, [false; 3]).await;
}

#[tokio::test(start_paused = true)]
async fn an_unknown_request_moves_only_if_the_user_chose_it_for_this_layer() {
    let unknown = post("/v1/new-thing", json!({"model": "m"}));
    for layer in modes() {
        assert_eq!(reach(layer.clone(), &unknown, false).await, [true; 3]);
        assert_eq!(reach(layer, &unknown, true).await, [false; 3]);
    }
}

fn by_hand(targets: Vec<Target>, provider: Provider) -> impl AsyncFn(ModelRequest) -> Outcome {
    let stack = tower::ServiceBuilder::new()
        .layer(RetryHookLayer::for_models().policy(fallback(targets)))
        .layer(TransportLayer::new())
        .service(provider);
    async move |request| stack.clone().oneshot(request).await
}

fn keys(provider: &Provider) -> Vec<String> {
    let key = |r: &http::Request<_>| r.headers()["authorization"].to_str().unwrap()[7..].to_owned();
    provider.requests().iter().map(key).collect()
}

#[tokio::test(start_paused = true)]
async fn a_stack_built_by_hand_has_the_same_rules_and_the_way_home() {
    let provider =
        Provider::new([spent(), spent(), Turn::status(401), healthy(), spent(), healthy()]);
    let call = by_hand(vec![key("refused"), elsewhere()], provider.clone());
    call(responses(json!({"previous_response_id": "r"}))).await.unwrap();
    let response = call(responses(json!({}))).await.unwrap();
    call(response.request().clone()).await.unwrap();
    assert_eq!(keys(&provider), ["own", "own", "refused", "theirs", "theirs", "own"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_key_of_a_pool_is_passed_over() {
    for layer in modes() {
        let layer = layer.policy(fallback([key("refused"), key("good")]));
        let script = [spent(), Turn::status(401), Turn::answer(TEXT)];
        let (outcome, provider) = call(layer, chat().bearer_auth("own"), script).await;
        assert_eq!(reply_of(outcome).await.unwrap().text(), TEXT);
        assert_eq!(keys(&provider), ["own", "refused", "good"]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_target_has_its_own_retries_whoever_moved_the_call() {
    for layer in modes() {
        let failed = std::sync::atomic::AtomicBool::new(false);
        let fleet = Fleet::new(move |seen| match &*seen.model {
            "backup" if failed.swap(true, std::sync::atomic::Ordering::Relaxed) => {
                Turn::answer(TEXT)
            }
            "backup" => Turn::status(503),
            _ => Turn::status(429).header("retry-after", "5"),
        });
        let model = layer.max_retries(1).policy(fallback(["backup"])).layer(fleet);
        assert_eq!(one(&model, chat()).await.unwrap().text(), TEXT);
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_a_call_comes_back_to_has_no_new_retries() {
    for layer in modes() {
        let fleet = Fleet::new(|_| Turn::status(429).header("retry-after", "1"));
        let model = layer.max_retries(3).policy(fallback([key("second")])).layer(fleet.clone());
        one(&model, chat()).await.unwrap_err();
        let second = fleet.seen().iter().filter(|seen| !seen.key.is_empty()).count();
        assert_eq!((fleet.seen().len(), second), (8, 4));
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_counts_its_retries_for_each_target() {
    for layer in modes() {
        let layer = layer.retry_if(|a| a.failure().is_some()).times(2);
        let layer = layer.without_defaults().policy(fallback([key("second")]));
        let script = [Turn::status(429).header("retry-after", "1")];
        assert_eq!(ask(layer, chat(), script).await.1, 6);
    }
}

#[tokio::test(start_paused = true)]
async fn a_configured_key_replaces_the_callers_whole_account() {
    let theirs = ["x-api-key", "openai-organization", "openai-project", "cookie", "x-auth-token"];
    let mut request =
        chat().with_header("cf-aig-authorization", "proxy").with_header("x-user", "7");
    theirs.iter().for_each(|name| request.set_header(name, "own"));
    *request.uri_mut() = format!("{}?key=own&alt=sse", request.uri()).parse().unwrap();
    let same_origin = Target::endpoint(chat().uri().to_string()).unwrap();
    for target in [Target::original(), "m2".into(), same_origin] {
        let layer = Model::new().policy(fallback([target.bearer_auth("second").unwrap()]));
        let moved = call(layer, request.clone(), [spent()]).await.1.requests().remove(1);
        assert!(theirs.iter().all(|name| !moved.headers().contains_key(*name)), "{moved:?}");
        assert_eq!(moved.uri().query(), Some("alt=sse"));
        assert!(
            ["cf-aig-authorization", "x-user"].iter().all(|h| moved.headers().contains_key(*h))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn another_key_is_no_cure_for_an_outage() {
    for layer in modes() {
        let fleet = Fleet::new(|_| Turn::status(503));
        let targets = [key("second"), "m2".into(), key("third")];
        let model = layer.max_retries(1).policy(fallback(targets)).layer(fleet.clone());
        one(&model, chat()).await.unwrap_err();
        let seen: Vec<_> = fleet.seen().into_iter().map(|seen| seen.model + &seen.key).collect();
        assert_eq!(seen, ["test-model", "test-model", "m2", "m2"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_sent_again_keeps_its_way_home() {
    for target in [key("second"), elsewhere(), Target::model("m2").bearer_auth("second").unwrap()] {
        for layer in modes() {
            let whole = || Turn::answer(TEXT);
            let provider = Provider::new([spent(), whole(), whole(), spent(), whole()]);
            let layer = layer.policy(fallback([target.clone()]));
            let model = layer.layer(provider.clone());
            let mut request = chat().bearer_auth("own").with_header("content-length", "1");
            for step in 0..3 {
                request.append_message(Role::User, &"Go on. ".repeat(step + 1)).unwrap();
                let response = model.clone().oneshot(request).await.unwrap();
                request = response.request().clone();
                response.into_reply().await.unwrap();
                tokio::time::sleep(secs(3600)).await;
            }
            let (keys, sent) = (keys(&provider), provider.requests());
            assert_eq!(keys, ["own", &keys[1], &keys[1], &keys[1], "own"]);
            assert_eq!((request.uri(), request.model()), (chat().uri(), chat().model()));
            assert_eq!(json_of(sent[4].body())["messages"], json_of(sent[3].body())["messages"]);
            assert_eq!(sent[4].headers()["content-length"], sent[4].body().len().to_string());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_fallback_stored_does_not_go_home() {
    let provider = Provider::new([spent(), healthy(), spent()]);
    let model = Model::new().policy(fallback([elsewhere(), "m2".into()])).layer(provider.clone());
    let response = model.clone().oneshot(responses(json!({}))).await.unwrap();
    let follow_up = with_fields(response.request().clone(), json!({"previous_response_id": "r"}));
    one(&model, follow_up).await.unwrap_err();
    assert_eq!(keys(&provider), ["own", "theirs", "theirs"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_given_another_model_forgets_its_fallback() {
    let provider = Provider::new([spent(), spent(), healthy(), spent()]);
    let model = Model::new().policy(fallback([key("pooled"), elsewhere()])).layer(provider.clone());
    let response = model.clone().oneshot(chat().bearer_auth("own")).await.unwrap();
    let mut request = response.request().clone();
    request.set_model("chosen").unwrap();
    one(&model, request).await.unwrap_err();
    assert_eq!(keys(&provider)[3..], ["own", "pooled", "theirs"]);
    assert!(sent(&provider)[3..].iter().all(|body| body.contains("chosen")));
}

#[tokio::test(start_paused = true)]
async fn what_a_call_kept_for_itself_ends_with_it() {
    struct Watch(Notes<()>);
    impl RetryPolicy<ModelRequest, Candidate, ModelError> for Watch {
        fn prepare(&self, request: &mut ModelRequest) {
            let made = self.0.clone();
            request.add_watcher(move || {
                made.push(());
                |_: &Event| Ok(())
            });
        }

        fn decide(&self, a: &policy::ModelAttempt<'_>) -> Decision<ModelRequest> {
            let correct = |request: &mut ModelRequest| request.set_feedback("Hm", "Again").unwrap();
            match a.number() {
                1 => Retry::because("wrong").edit(correct).into(),
                _ => Verdict::Pass.into(),
            }
        }
    }
    let made = Notes::new();
    let model = Model::new().policy(Watch(made.clone())).layer(Provider::new([healthy()]));
    let mut request = request(Dialect::Chat, false);
    for _ in 0..3 {
        request = model.clone().oneshot(request).await.unwrap().request().clone();
    }
    // Each call's feedback stays, and each attempt had one watcher.
    let body = String::from_utf8_lossy(request.body());
    assert_eq!((body.matches("Again").count(), made.all().len()), (3, 6));
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_key_that_is_echoed_reaches_neither_the_caller_nor_the_log() {
    let said = json!({"error": {"code": 400, "message": "Neither theirs nor a/b+c=d is good."}});
    let target = Target::endpoint("https://other.example?key=a%2Fb%2Bc%3Dd").unwrap();
    let target = target.bearer_auth("theirs").unwrap();
    let text = r#"{"choices":[{"delta":{"content":"Hi"}}]}"#;
    for echo in [
        body(400, &said).header("x-echo", "theirs"),
        sse(&[&said.to_string()]),
        sse(&[text, &said.to_string()]),
    ] {
        let log = crate::call::traces::log();
        let layer = Model::new().policy(fallback([target.clone()]));
        // A request that starts at the fallback gets that one's failure.
        let (moved, _) =
            call(Model::new().policy(fallback([target.clone()])), chat(), [spent(), healthy()])
                .await;
        let (outcome, _) =
            call(layer.max_attempts(1), moved.unwrap().request().clone(), [echo]).await;
        let headers = outcome.as_ref().map(|response| format!("{:?}", response.headers())).ok();
        let (bytes, error) = bytes_of(outcome).await;
        let seen =
            format!("{headers:?} {} {error:?} {:?}", String::from_utf8_lossy(&bytes), log.all());
        assert!(seen.contains("Neither [redacted] nor [redacted] is good"), "{seen}");
        assert!(!seen.contains("theirs") && !seen.contains("a/b+c=d"), "{seen}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_callers_workspace_and_profile_do_not_go_with_a_pools_key() {
    let request = chat()
        .with_header("anthropic-workspace-id", "w")
        .with_header("anthropic-user-profile-id", "u");
    let (_, provider) =
        call(Model::new().policy(fallback([key("second")])), request, [spent(), healthy()]).await;
    let count = |sent: &http::Request<_>| {
        sent.headers().keys().filter(|name| name.as_str().starts_with("anthropic")).count()
    };
    assert_eq!(Vec::from_iter(provider.requests().iter().map(count)), [2, 0]);
}
