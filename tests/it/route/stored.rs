//! A stored answer is followed to where it is stored.

use serde_json::json;
use tower::{Layer, ServiceExt};
use tower_retry_hook::policy::{Target, fallback};

use crate::support::{fleet::one, *};

fn pooled(provider: &Provider) -> ModelRetry {
    let second = Target::original().bearer_auth("second").unwrap();
    Model::new().policy(fallback([second])).layer(provider.clone())
}

fn last_key(provider: &Provider) -> String {
    provider.requests().last().unwrap().headers()["authorization"].to_str().unwrap().into()
}

#[tokio::test(start_paused = true)]
async fn a_conversation_goes_on_with_the_key_that_answered_for_its_own_caller_alone() {
    for (dialect, field) in [
        (Dialect::Responses, "previous_response_id"),
        (Dialect::Interactions, "previous_interaction_id"),
    ] {
        for stream in [false, true] {
            let provider =
                Provider::new([Turn::error(429, "insufficient_quota", ""), Turn::answer(TEXT)]);
            let model = pooled(&provider);
            let turn = |key, id: &str| {
                with_fields(request(dialect, stream).bearer_auth(key), json!({field: id}))
            };
            let mut reply = one(&model, request(dialect, stream).bearer_auth("own")).await.unwrap();
            for _ in 0..2 {
                reply = one(&model, turn("own", reply.id().unwrap())).await.unwrap();
                assert_eq!(last_key(&provider), "Bearer second");
            }
            for (key, id) in [("own", "unknown"), ("stranger", reply.id().unwrap())] {
                one(&model, turn(key, id)).await.unwrap();
                assert_eq!(last_key(&provider), format!("Bearer {key}"));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_for_the_answer_itself_follows_it_too() {
    let provider = Provider::new([Turn::status(403), Turn::answer(TEXT)]);
    let (model, first) = (pooled(&provider), request(Dialect::Responses, false).bearer_auth("own"));
    let reply = one(&model, first.clone()).await.unwrap();
    let url = format!("{}/{}", first.uri(), reply.id().unwrap());
    let delete = ModelRequest::from(http::Request::delete(url).body("").unwrap());
    drop(one(&model, delete.bearer_auth("own")).await);
    assert_eq!(last_key(&provider), "Bearer second");
}

#[tokio::test(start_paused = true)]
async fn the_turn_after_a_resume_names_the_continuation() {
    let script = [Turn::answer(TEXT).cut_after(6), Turn::continues(TEXT), Turn::answer(TEXT)];
    let provider = Provider::new(script);
    let model = Model::new().delivery(Delivery::Resume).layer(provider.clone());
    let first = request(Dialect::Responses, true);
    let (bytes, error) = bytes_of(model.clone().oneshot(first.clone()).await).await;
    let stream = String::from_utf8(bytes).unwrap();
    let last = json_of(stream.trim_end().rsplit("data: ").next().unwrap().as_bytes());
    assert_eq!((error.is_none(), &last["response"]["id"]), (true, &json!("resp_1")));
    one(&model, with_fields(first, json!({"previous_response_id": "resp_1"}))).await.unwrap();
    assert_eq!(json_of(provider.requests()[2].body())["previous_response_id"], "resp_2");
}

#[tokio::test(start_paused = true)]
async fn every_id_that_a_stream_has_shown_is_followed_though_its_caller_left_early() {
    let events = [
        r#"{"type":"response.created","response":{"id":"resp_9"}}"#,
        r#"{"type":"response.output_item.added","item":{"type":"code_interpreter_call","id":"ci_9","container_id":"cntr_9"}}"#,
        r#"{"type":"response.output_text.delta","delta":"Half"}"#,
    ];
    let provider =
        Provider::new([Turn::status(402), sse(&events).stall_after(3), Turn::answer(TEXT)]);
    let (model, first) = (pooled(&provider), request(Dialect::Responses, true).bearer_auth("own"));
    drop(model.clone().oneshot(first.clone()).await.unwrap());
    for (fields, key) in [
        (json!({"previous_response_id": "resp_9"}), "Bearer second"),
        (json!({"input": [{"type": "item_reference", "id": "ci_9"}]}), "Bearer second"),
        (json!({"tools": [{"type": "code_interpreter", "container": "cntr_9"}]}), "Bearer second"),
        (json!({"input": [{"type": "item_reference", "id": "other"}]}), "Bearer own"),
        (
            json!({"input": [{"type": "code_interpreter_call", "id": "ci_9", "code": "1"}]}),
            "Bearer own",
        ),
    ] {
        one(&model, with_fields(first.clone(), fields.clone())).await.unwrap();
        assert_eq!(last_key(&provider), key, "{fields}");
    }
}
