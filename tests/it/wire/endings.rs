//! Finish reasons, choices and tool calls, read by their structure.

use serde_json::{Value, json};

use crate::support::*;

fn held() -> Model {
    Model::new().delivery(Delivery::Complete)
}

fn stream(events: impl IntoIterator<Item = Value>) -> Turn {
    Turn::raw(200, events.into_iter().map(|event| data(&event)))
}

fn choice(choice: Value) -> Turn {
    stream([json!({"choices": [choice]})])
}

fn calls(reply: &Reply) -> Vec<&str> {
    reply.tool_calls().iter().map(ToolCall::arguments).collect()
}

#[tokio::test(start_paused = true)]
async fn a_finish_reason_is_read_by_its_words_the_native_one_too() {
    for (reason, attempts) in [
        ("network_error", 6),
        ("UpstreamTimeout", 6),
        ("generation-failed", 6),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", 3),
        ("xyzzy", 1),
        ("no_error", 1),
        ("terrorism_filter", 1),
    ] {
        for finish in [
            json!({"finish_reason": reason}),
            json!({"finish_reason": "stop", "native_finish_reason": reason}),
        ] {
            let turn = stream([
                json!({"choices": [{"delta": {"content": "Half"}}]}),
                json!({"choices": [finish]}),
            ]);
            let (reply, sent) = ask(held(), chat(), [turn]).await;
            assert_eq!((reply.is_ok(), sent), (attempts == 1, attempts), "{reason}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_ending_without_what_it_promises_is_a_bad_sample_even_after_a_tool_result() {
    let after_tool = with_fields(chat(), json!({"messages": [{"role": "tool"}]}));
    for turn in [
        choice(json!({"finish_reason": "xyzzy"})),
        choice(json!({"delta": {"content": "One moment."}, "finish_reason": "tool_calls"})),
        Turn::answer("").reasoning("So the forecast"),
    ] {
        let (reply, sent) = ask(held(), after_tool.clone(), [turn, Turn::answer(TEXT)]).await;
        assert_eq!((reply.unwrap().text(), sent), (TEXT, 2));
    }
    let live = choice(json!({"delta": {"content": "One moment."}, "finish_reason": "tool_calls"}));
    assert_eq!(
        events_of(call(Model::new(), chat(), [live]).await.0).await.1.unwrap().kind(),
        ErrorKind::BadSample
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_empty_by_design_is_not_resampled() {
    let prewarm = json!({"prompt_cache_options": {"prewarm": true}});
    let load = body(200, json!({"message": {}, "done": true, "done_reason": "load"}));
    for (request, turn) in [
        (with_fields(request(Dialect::Responses, false), prewarm), Turn::answer("")),
        (with_fields(request(Dialect::Ollama, false), json!({"messages": []})), load),
    ] {
        let (reply, sent) = ask(Model::new(), request, [turn]).await;
        assert!(reply.is_ok() && sent == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn every_one_of_many_choices_must_finish() {
    let finished = |index| json!({"choices": [{"index": index, "delta": {"content": "x"}, "finish_reason": "stop"}]});
    for (count, whole) in [(199, false), (200, true)] {
        let request = with_fields(chat(), json!({"n": 200}));
        assert_eq!(ask(held(), request, [stream((0..count).map(finished))]).await.0.is_ok(), whole);
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_tool_calls_may_be_open_at_once() {
    let piece = |call| json!({"choices": [{"delta": {"tool_calls": [call]}}]});
    let starts = (0..1000)
        .map(|n| piece(json!({"index": n, "id": n, "function": {"name": "t", "arguments": "["}})));
    let rests =
        (0..1000).map(|n| piece(json!({"index": n, "function": {"arguments": format!("{n}]")}})));
    let turn =
        stream(starts.chain(rests).chain([json!({"choices": [{"finish_reason": "tool_calls"}]})]));
    let reply = ask(held(), chat(), [turn]).await.0.unwrap();
    assert_eq!(calls(&reply), (0..1000).map(|n| format!("[{n}]")).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn the_final_form_of_a_tool_call_outranks_its_fragments() {
    let item =
        json!({"type": "function_call", "call_id": "c", "name": "t", "arguments": "{\"a\":1}"});
    let added = json!({"type": "response.output_item.added", "output_index": 0, "item": item});
    let completed = |output| json!({"type": "response.completed", "response": {"output": output}});
    for fragment in ["", "{\"a", "{\"b\":", "{\"a\":1}"] {
        let delta = json!({"type": "response.function_call_arguments.delta", "output_index": 0, "delta": fragment});
        for ending in [
            [
                json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
                completed(json!([item])),
            ],
            [
                json!({"type": "response.function_call_arguments.done", "output_index": 0, "arguments": item["arguments"]}),
                completed(json!([])),
            ],
            [json!({}), completed(json!([item]))],
        ] {
            let turn = stream([added.clone(), delta.clone()].into_iter().chain(ending));
            let reply =
                ask(Model::new(), request(Dialect::Responses, true), [turn]).await.0.unwrap();
            assert_eq!(calls(&reply), ["{\"a\":1}"], "{fragment}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn vertex_partial_arguments_are_assembled_and_half_of_them_is_malformed() {
    let part = |call| json!({"candidates": [{"content": {"parts": [{"functionCall": call}]}}]});
    let value = |value| part(json!({"partialArgs": [value], "willContinue": true}));
    let events = [
        part(json!({"name": "book", "willContinue": true})),
        value(
            json!({"jsonPath": "$.stops[0]['full name']", "stringValue": "Os", "willContinue": true}),
        ),
        value(json!({"jsonPath": "$.stops[0]['full name']", "stringValue": "lo \"S\""})),
        value(json!({"jsonPath": "$.stops[1]", "nullValue": null})),
        value(json!({"jsonPath": "$.seats", "numberValue": 2})),
        value(json!({"jsonPath": "$.return", "boolValue": false})),
        part(json!({})),
        part(json!({"name": "pay", "args": {"sum": 1}})),
    ];
    let read = async |events: &[Value]| {
        let turn = stream(
            events.iter().cloned().chain([json!({"candidates": [{"finishReason": "STOP"}]})]),
        );
        ask(held(), request(Dialect::Gemini, true), [turn]).await.0
    };
    let reply = read(&events).await.unwrap();
    let booking =
        json!({"stops": [{"full name": "Oslo \"S\""}, null], "seats": 2, "return": false});
    assert_eq!(
        calls(&reply).iter().map(|call| json_of(call.as_bytes())).collect::<Vec<_>>(),
        [booking, json!({"sum": 1})]
    );

    let far = value(json!({"jsonPath": "$.stops[4000000000]", "numberValue": 1}));
    for broken in [&events[..2], &[events[0].clone(), far]] {
        assert_eq!(read(broken).await.unwrap_err().kind(), ErrorKind::Rejected);
    }
}
