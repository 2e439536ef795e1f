//! What keeps a call alive, and what does not.

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::*;

/// The event, once a second for longer than any clock.
fn endless(event: &Value) -> Turn {
    Turn::raw(200, vec![data(event); 2000]).pace(secs(1))
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

#[tokio::test(start_paused = true)]
async fn endless_blanks_and_empty_deltas_trip_the_no_output_clock() {
    for (dialect, event) in [
        (Dialect::Chat, delta(json!({"role": "assistant", "content": "\n"}))),
        (
            Dialect::Chat,
            delta(json!({"reasoning": " ", "reasoning_details": [{"type": "reasoning.text"}]})),
        ),
        (
            Dialect::Chat,
            delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": "  "}}]})),
        ),
        (
            Dialect::Anthropic,
            json!({"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": ""}}),
        ),
        (
            Dialect::Anthropic,
            json!({"type": "content_block_delta", "delta": {"type": "novel_delta", "novel": ""}}),
        ),
        (
            Dialect::Responses,
            json!({"type": "response.reasoning_text.delta", "item_id": "r", "delta": ""}),
        ),
        (
            Dialect::Responses,
            json!({"type": "response.mcp_call_arguments.delta", "item_id": "m", "delta": ""}),
        ),
        (Dialect::Gemini, json!({"candidates": [{"content": {"parts": [{"text": "\u{3000}"}]}}]})),
        (Dialect::Ollama, json!({"message": {"content": "\t"}, "done": false})),
    ] {
        let start = Instant::now();
        let error = ask(Model::new().max_retries(0), request(dialect, true), [endless(&event)])
            .await
            .0
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::Stall && start.elapsed() <= secs(602),
            "{event}: {error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn text_in_an_unknown_field_is_progress() {
    for field in [
        json!({"reasoning_text": "hm"}),
        json!({"musings": "hm"}),
        json!({"thought": {"text": "hm"}}),
    ] {
        let end = json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]});
        let turn = Turn::raw(200, vec![data(&delta(field)); 20].into_iter().chain([data(&end)]));
        let (reply, sent) = ask(Model::new(), chat(), [turn.pace(secs(80))]).await;
        assert_eq!((reply.unwrap().text(), sent), ("Hi", 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_bookkeeping_item_does_not_release_a_stream() {
    let item = json!({"type": "response.output_item.added", "item": {"type": "mcp_list_tools"}});
    let script = [Turn::raw(200, [data(&item)]).overload_after(1), Turn::answer(TEXT)];
    let (events, error) =
        events_of(call(Model::new(), request(Dialect::Responses, true), script).await.0).await;
    assert!(error.is_none() && text_of(&events) == TEXT);
}

#[tokio::test(start_paused = true)]
async fn an_endless_error_body_or_padding_ends() {
    let embeddings = ModelRequest::post("http://h/v1/embeddings", &json!({})).unwrap();
    let padding =
        Turn::raw(200, vec!["\n"; 2000]).pace(secs(1)).header("content-type", "application/json");
    for (request, turn, kind) in [
        (chat(), Turn::raw(400, vec!["more"; 2000]).pace(secs(1)), ErrorKind::Stall),
        (chat(), Turn::raw(400, vec!["z".repeat(10_000); 100]), ErrorKind::ResponseTooLarge),
        (embeddings, padding, ErrorKind::Stall),
    ] {
        let layer = Model::new().max_retries(0).max_held_bytes(200_000);
        assert_eq!(bytes_of(call(layer, request, [turn]).await.0).await.1.unwrap().kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn a_floor_on_throughput_fails_text_that_trickles_and_spares_thinking() {
    let (words, layer) = ("word ".repeat(40), Model::new().max_retries(0).min_bytes_per_minute(50));
    let error =
        ask(layer.clone(), chat(), [Turn::answer(&words).pace(secs(10))]).await.0.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Stall && error.to_string().contains("min_bytes_per_minute"),
        "{error}"
    );
    for (layer, turn) in [
        (layer.clone(), Turn::answer(&words).pace(secs(5))),
        (layer, Turn::answer("Yes").reasoning(&words).pace(secs(50))),
        (Model::new(), Turn::answer(&words).pace(secs(10))),
    ] {
        ask(layer, chat(), [turn]).await.0.unwrap();
    }
}
