//! What the caller gets in the end.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};

use crate::support::*;

fn with_fallback() -> Model {
    Model::new().policy(policy::fallback(["backup"]))
}

fn spent() -> Turn {
    Turn::error(429, "insufficient_quota", "No credit.")
}

/// What a proxy's client reads, and the error that ends it.
async fn proxied(
    layer: Model,
    request: ModelRequest,
    script: Vec<Turn>,
) -> (String, Option<ModelError>) {
    let proxy = layer.for_http().pass_bad_samples().with_error_events();
    let request = http::Request::from(request).map(Full::<Bytes>::new);
    let mut body = proxy.layer(Provider::new(script)).oneshot(request).await.unwrap().into_body();
    let mut text = String::new();
    loop {
        match body.frame().await {
            Some(Ok(frame)) => text += &String::from_utf8_lossy(frame.data_ref().unwrap()),
            end => return (text, end.and_then(Result::err)),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn half_an_answer_from_a_fallback_ends_in_the_error_of_its_last_attempt() {
    for dialect in resumable() {
        for mut script in [vec![Turn::answer(""); 3], vec![spent()]] {
            script.extend([Turn::answer(TEXT).cut_after(3), Turn::status(503)]);
            // Home is spent, and is never asked again.
            let layer = with_fallback().delivery(Delivery::Resume);
            let (text, error) = proxied(layer, request(dialect, true), script).await;
            assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Overload), "{dialect:?}");
            assert!(text.contains("keeper") && !text.contains("No credit"), "{text}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_a_spent_or_outranked_policy_objects_to_is_rejected() {
    let judge = || policy::parses_as::<Vec<u32>>().times(2);
    for layer in [
        Model::new().policy(judge()).policy(policy::stop_after_tokens(500)),
        Model::new().policy(policy::stop_after_tokens(500)).policy(judge()),
        Model::new().policy(judge().times(0)).decide(|_| Verdict::Stop),
        Model::new().decide(|_| Verdict::Stop).policy(judge().times(0)),
    ] {
        let error = ask(layer, chat(), [Turn::answer("no").usage(100, 100)]).await.0.unwrap_err();
        assert_eq!((error.kind(), error.reply().unwrap().text()), (ErrorKind::Rejected, "no"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_rejected_answer_is_reported_but_its_bad_sample_is_not_passed_on() {
    let layer = with_fallback().policy(policy::parses_as::<Vec<u32>>().times(0));
    let error = ask(layer, chat(), [spent(), Turn::answer("no")]).await.0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Rejected);
    let (text, _) = proxied(with_fallback(), chat(), vec![spent(), Turn::answer("")]).await;
    assert!(text.contains("No credit"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_may_have_acted_invites_no_retry_whatever_ends_it() {
    let acting =
        || with_fields(request(Dialect::Responses, false), json!({"tools": [{"type": "mcp"}]}));
    for (layer, turn, has_acted) in [
        (Model::new(), Turn::status(500), true),
        (Model::new().max_retries(0), Turn::status(500), true),
        (Model::new().max_attempts(1), Turn::reset(), true),
        (Model::new().call_timeout(secs(5)), Turn::silence(), true),
        (Model::new().max_retries(0), Turn::status(503), false),
    ] {
        let (outcome, _) = call(layer, acting(), [turn]).await;
        let error = match outcome.map(ModelResponse::into_http) {
            Ok(response) => {
                assert_eq!(response.headers().contains_key("x-should-retry"), has_acted);
                response.extensions().get::<ModelError>().unwrap().clone()
            }
            Err(error) => error,
        };
        assert_eq!(
            (error.may_have_acted(), error.is_transient()),
            (has_acted, !has_acted),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn our_last_events_go_on_with_the_streams_numbers_and_name_its_response() {
    let script =
        vec![Turn::answer(r#"Say "sequence_number":99 and "response":{} now"#).end_after(3)];
    let (text, _) = proxied(Model::new(), request(Dialect::Responses, true), script).await;
    let data = text.lines().filter_map(|line| line.strip_prefix("data: "));
    let events: Vec<Value> = data.map(|data| json_of(data.as_bytes())).collect();
    for (number, event) in events.iter().enumerate() {
        assert_eq!(event["sequence_number"], number, "{event}");
    }
    let [created, .., error, failed] = &events[..] else { panic!("{text}") };
    assert_eq!([&error["type"], &failed["type"]], ["error", "response.failed"]);
    assert_eq!(failed["response"]["id"], created["response"]["id"].as_str().unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_policys_name_does_not_change_which_refusal_comes_back() {
    let first = Turn::error(400, "unsupported_parameter", "Use 'max_completion_tokens' instead.");
    for name in ["repair", "mend"] {
        let layer = Model::new().policy(policy::repair().named(name));
        let (reply, sent) =
            ask(layer, chat(), [first.clone(), Turn::error(400, "bad", "No.")]).await;
        assert_eq!((reply.unwrap_err().code(), sent), (Some("unsupported_parameter"), 2));
    }
}
