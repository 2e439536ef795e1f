//! What a server needs to bill a call and to store what it gave.

use serde_json::json;
use tower::{Layer, ServiceExt};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_observer_reads_the_requests_extensions_for_a_dropped_call_too() {
    let bills = Notes::new();
    let notes = bills.clone();
    let layer = Model::new().observe_all(move |event| {
        let tenant = *event.extensions().get::<&str>().unwrap();
        if let CallEvent::Finished { history, .. } | CallEvent::Dropped { history, .. } = event {
            notes.push((tenant, history.usage().input_tokens()));
        }
    });
    let model = layer.layer(Provider::new([Turn::answer(TEXT).usage(10, 1).pace(secs(1))]));
    let open = |tenant: &'static str| {
        model.clone().oneshot(request(Dialect::Anthropic, true).with_extension(tenant))
    };
    reply_of(open("stays").await).await.unwrap();
    drop(open("leaves").await);
    assert_eq!(bills.all(), [("stays", 10), ("leaves", 10)]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_its_events_and_its_history_serialise_and_the_history_has_no_key_or_prompt() {
    let echo = Turn::error(500, "", "Cannot read: Hello");
    let answer = Turn::answer("Hi").tool_call("f", "{}");
    let reply =
        ask(Model::new(), chat().bearer_auth("SECRET"), [echo, answer.clone()]).await.0.unwrap();
    let (stored, history) = (json!(reply), json!(reply.history()));
    assert_eq!(
        [
            &stored["text"],
            &stored["tool_calls"][0]["name"],
            &stored["finish_reason"],
            &stored["usage"]["output_tokens"]
        ],
        [&json!("Hi"), &json!("f"), &json!("tool_calls"), &json!(5)]
    );
    assert_eq!(
        (&history["attempts"], &history["records"][0]["outcome"]),
        (&json!(2), &json!("server_fault"))
    );
    assert!(!history.to_string().contains("Hello") && !history.to_string().contains("SECRET"));

    let events = json!(events_of(call(Model::new(), chat(), [answer]).await.0).await.0);
    assert_eq!(events[0], json!({"type": "text", "text": "Hi"}));
    assert_eq!(events.as_array().unwrap().last().unwrap()["type"], "finish");
}
