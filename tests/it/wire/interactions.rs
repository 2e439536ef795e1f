//! What is particular to Gemini's Interactions.

use serde_json::{Value, json};

use crate::support::{fleet::healthy, *};

fn asking(stream: bool, fields: Value) -> ModelRequest {
    with_fields(request(Dialect::Interactions, stream), fields)
}

#[tokio::test(start_paused = true)]
async fn each_status_is_an_answer_or_a_failure() {
    let refused = json!([{"code": "invalid_argument", "message": "Bad."}]);
    for (status, errors, expected) in [
        ("completed", Value::Null, Ok(FinishReason::Stop)),
        ("incomplete", Value::Null, Ok(FinishReason::TokenLimit)),
        ("budget_exceeded", Value::Null, Ok(FinishReason::OtherLimit)),
        ("requires_continuation", Value::Null, Ok(FinishReason::Pending)),
        ("requires_action", Value::Null, Err(ErrorKind::BadSample)),
        ("failed", Value::Null, Err(ErrorKind::Server)),
        ("failed", refused, Err(ErrorKind::InvalidRequest)),
    ] {
        let step = json!({"type": "model_output", "content": [{"type": "text", "text": "Hi"}]});
        let whole = json!({"id": "v1", "status": status, "errors": errors, "steps": [step]});
        let last = data(&json!({"event_type": "interaction.completed", "interaction": whole}));
        for (stream, turn) in [(false, body(200, &whole)), (true, body(200, last))] {
            let reply = ask(Model::new(), asking(stream, json!({})), [turn]).await.0;
            assert_eq!(
                reply.map(|r| r.finish_reason().clone()).map_err(|e| e.kind()),
                expected,
                "{status}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_under_resume_says_that_it_cannot_be_resumed() {
    let script = [Turn::answer(TEXT).cut_after(3), Turn::continues(TEXT)];
    let (reply, requests) =
        ask(Model::new().delivery(Delivery::Resume), asking(true, json!({})), script).await;
    assert_eq!((reply.unwrap_err().kind(), requests), (ErrorKind::CannotResume, 1));
}

#[tokio::test(start_paused = true)]
async fn a_background_job_is_sent_again_only_if_it_was_refused() {
    for (first, requests) in [
        (Turn::status(503), 2),
        (Turn::status(429), 2),
        (Turn::status(504), 1),
        (Turn::reset(), 1),
        (Turn::answer(TEXT).cut_after(0), 1),
        (Turn::answer(TEXT).stall_after(3), 1),
    ] {
        let layer = Model::new().hedge_after(secs(1)).policy(policy::fallback(["backup"]));
        let job = asking(true, json!({"background": true}));
        assert_eq!(ask(layer, job, [first.clone(), healthy()]).await.1, requests, "{first:?}");
    }
}

#[test]
fn every_short_form_of_the_input_becomes_steps_when_a_turn_is_added() {
    let text = json!({"type": "text", "text": "Hello"});
    let step = json!({"type": "user_input", "content": [text]});
    for input in [json!("Hello"), text.clone(), json!([text]), json!([step])] {
        let mut request = asking(true, json!({"input": input}));
        request.append_message(Role::Assistant, "Hello").unwrap();
        assert_eq!(
            json_of(request.body())["input"],
            json!([step, {"type": "model_output", "content": [text]}])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_earlier_revision_is_read_too_and_all_tokens_count() {
    let usage = json!({"total_input_tokens": 5, "total_tool_use_tokens": 90, "total_output_tokens": 2, "total_thought_tokens": 3});
    let events = [
        json!({"event_type": "content.start", "index": 0, "content": {"type": "text"}}),
        json!({"event_type": "content.delta", "index": 0, "delta": {"type": "text", "text": "Hi"}}),
        json!({"event_type": "interaction.complete", "interaction": {"status": "completed", "usage": usage}}),
    ];
    let reply =
        ask(Model::new(), asking(true, json!({})), [Turn::raw(200, events.iter().map(data))])
            .await
            .0
            .unwrap();
    let usage = reply.usage().unwrap();
    assert_eq!((reply.text(), usage.input_tokens(), usage.output_tokens()), ("Hi", 95, 5));
}
