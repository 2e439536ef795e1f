//! Services that answer with a reply, with text or with events.

use std::{future::pending, io};

use futures::{StreamExt, stream};
use serde_json::json;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::support::*;

fn question() -> ModelRequest {
    let messages =
        json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]);
    ModelRequest::chat(&json!({"model": "small", "messages": messages})).unwrap()
}

fn transcript(request: &ModelRequest) -> Vec<String> {
    request.messages().iter().map(|turn| format!("{}: {}", turn.role(), turn.text())).collect()
}

#[test]
fn messages_are_read_in_every_dialect() {
    for dialect in DIALECTS {
        let mut request = request(dialect, true);
        request.append_message(Role::Assistant, "Hi \"you\"").unwrap();
        assert_eq!(transcript(&request), ["user: Hello", "assistant: Hi \"you\""], "{dialect:?}");
    }
    let parts =
        json!({"system": [{"type": "text", "text": "Be "}, {"type": "text", "text": "brief."}]});
    assert_eq!(
        transcript(&with_fields(request(Dialect::Anthropic, true), parts))[0],
        "system: Be brief."
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_reads_the_feedback_on_its_reply() {
    let script = Script::<_, _, &str>::new([Ok(Reply::from("seven")), Ok(Reply::from("7"))]);
    let layer = RetryHookLayer::for_models().policy(policy::parses_as::<u8>().with_feedback());
    let reply = reply_of(layer.layer(script.clone()).oneshot(question()).await).await.unwrap();
    assert_eq!((reply.text(), reply.model()), ("7", Some("small")));
    let second = transcript(&script.requests()[1]);
    assert_eq!(second[..3], ["system: Be brief.", "user: Hi", "assistant: seven"]);
    assert!(second[3].starts_with("user: That answer was rejected"));
}

#[tokio::test(start_paused = true)]
async fn every_event_and_finish_reason_arrives_as_it_was_sent() {
    use FinishReason::*;
    for reason in [
        ToolCalls,
        TokenLimit,
        ContextFull,
        OtherLimit,
        ContentFilter,
        Pending,
        Other("odd".into()),
    ] {
        let sent = vec![
            Event::Reasoning("Hm.".into()),
            Event::Text("data: [DONE]\n\n\"灯\"".into()),
            Event::Refusal("No.".into()),
            Event::ToolCall(ToolCall::new(0, "a", "weather", "{")),
            Event::ToolCall(ToolCall::new(0, "", "", "}")),
            Event::ToolCall(ToolCall::new(1, "", "clock", "{}")),
            Event::Usage(Usage::new(3, 5)),
            Event::Finish(reason),
        ];
        let service = Script::<_, _, &str>::new([Ok(stream::iter(sent.clone()))]);
        let outcome = RetryHookLayer::for_models().layer(service).oneshot(question()).await;
        assert!(outcome.as_ref().unwrap().is_live());
        assert_eq!(events_of(outcome).await.0, sent);
    }
}

#[tokio::test(start_paused = true)]
async fn events_without_a_finish_are_a_cut() {
    let service = Script::<_, _, &str>::new([Ok(stream::iter([Event::Text("Half".into())]))]);
    let outcome = RetryHookLayer::for_models().layer(service.clone()).oneshot(question()).await;
    assert_eq!(reply_of(outcome).await.unwrap_err().kind(), ErrorKind::Cut);
    assert_eq!(service.requests().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_services_own_errors_are_read_by_their_words_before_and_inside_its_stream() {
    for (said, kind, attempts) in [
        ("invalid API key", ErrorKind::Auth, 1),
        ("the prompt is too long for the context window", ErrorKind::ContextOverflow, 1),
        ("your credit balance is too low", ErrorKind::Quota, 1),
        ("API error (status code: 400): no such tool", ErrorKind::InvalidRequest, 1),
        ("429 Too Many Requests", ErrorKind::RateLimit, 6),
        ("status: Unauthenticated, message: no", ErrorKind::Auth, 1),
        ("rpc error: code = PermissionDenied desc = no", ErrorKind::Auth, 1),
        ("INVALID_ARGUMENT: no", ErrorKind::InvalidRequest, 1),
        ("service error: ValidationException: no", ErrorKind::InvalidRequest, 1),
        ("Safety stop in the Language worker", ErrorKind::Server, 6),
        ("the worker at port 404 went away", ErrorKind::Server, 6),
    ] {
        let before = RetryHookLayer::for_models().layer(Script::<_, Reply, _>::new([Err(said)]));
        let inside = Script::<_, _, &str>::new([Ok(stream::iter([Ok("Half"), Err(said)]))]);
        for model in [before, RetryHookLayer::for_models().layer(inside)] {
            let error = reply_of(model.oneshot(question()).await).await.unwrap_err();
            assert_eq!((error.kind(), error.history().attempts()), (kind, attempts), "{said}");
        }
    }
    let refused =
        service_fn(async |_| Err::<Reply, _>(io::Error::from(io::ErrorKind::ConnectionRefused)));
    let error = RetryHookLayer::for_models().layer(refused).oneshot(question()).await.unwrap_err();
    assert_eq!((error.kind(), error.is_unsent()), (ErrorKind::Network, true));
}

#[tokio::test(start_paused = true)]
async fn a_service_can_fail_with_a_kind_and_a_wait() {
    let busy = ModelError::new(ErrorKind::RateLimit, "later").with_retry_after(secs(50));
    let script = Script::new([Err(busy), Ok(Reply::from(TEXT))]);
    let model = RetryHookLayer::for_models().layer(script.clone().map_err(BoxError::from));
    assert_eq!(reply_of(model.oneshot(question()).await).await.unwrap().text(), TEXT);
    assert!((50..=60).contains(&script.waits()[0]));
}

#[tokio::test(start_paused = true)]
async fn silence_is_a_stall_with_or_without_a_layer_below() {
    let never = service_fn(|_: ModelRequest| pending::<Result<Reply, BoxError>>());
    let halts = service_fn(async |_: ModelRequest| {
        Ok::<_, BoxError>(stream::iter(["Half"]).chain(stream::pending()))
    });
    let limit = StallTimeoutLayer::new(secs(7));
    let once = || ServiceBuilder::new().layer(RetryHookLayer::for_models().max_retries(0));
    let once_more = || ServiceBuilder::new().layer(RetryHookLayer::for_models().max_retries(0));
    for (model, seconds) in [
        (once().service(never), 600),
        (once().layer(limit).service(never), 7),
        (once_more().service(halts), 90),
        (once_more().layer(limit.for_streams()).service(halts), 7),
    ] {
        let error = reply_of(model.oneshot(question()).await).await.unwrap_err();
        let stalled = error.downcast_ref::<stall::Stalled>().unwrap();
        assert_eq!((error.kind(), stalled.limit()), (ErrorKind::Stall, secs(seconds)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_in_another_dialect_is_refused_with_the_cure() {
    let script = Script::<_, _, &str>::new([Ok(Reply::from(TEXT))]);
    let model = RetryHookLayer::for_models().layer(script.clone());
    let error = model.oneshot(request(Dialect::Anthropic, true)).await.unwrap_err();
    assert!(error.to_string().contains("ModelRequest::chat") && script.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_reply_keeps_its_id_its_model_and_a_calls_namespace() {
    let call = json!({"type": "function_call", "call_id": "c", "name": "f", "namespace": "crm", "arguments": "{}"});
    let answer = json!({"object": "response", "id": "resp_7", "model": "large", "output": [call]});
    let given =
        ask(Model::new(), request(Dialect::Responses, false), [body(200, answer)]).await.0.unwrap();
    let model = RetryHookLayer::for_models().layer(Script::<_, _, &str>::new([Ok(given)]));
    let reply = reply_of(model.oneshot(question()).await).await.unwrap();
    assert_eq!(
        (reply.id(), reply.model(), reply.tool_calls()[0].namespace()),
        (Some("resp_7"), Some("large"), Some("crm"))
    );
}
