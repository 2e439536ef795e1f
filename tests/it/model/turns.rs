//! The provider's own turn, and the bill and the trail of a call.

use futures::StreamExt;
use serde_json::{Value, json};

use crate::support::{fleet::ms, *};

fn turn_of(reply: &Reply) -> Value {
    json_of(reply.turn().unwrap().as_bytes())
}

async fn streamed_turn(dialect: Dialect, events: &[Value]) -> Value {
    let script = [Turn::raw(200, events.iter().map(data))];
    turn_of(&ask(Model::new(), request(dialect, true).keep_turn(), script).await.0.unwrap())
}

fn full() -> Turn {
    Turn::answer(TEXT).reasoning("Let me think.").tool_call("weather", r#"{"city":"Paris"}"#)
}

#[tokio::test(start_paused = true)]
async fn a_streamed_turn_is_the_plain_one() {
    for dialect in DIALECTS {
        let turn = async |stream| {
            turn_of(
                &ask(Model::new(), request(dialect, stream).keep_turn(), [full()]).await.0.unwrap(),
            )
        };
        let (mut streamed, mut plain) = (turn(true).await, turn(false).await);
        for turn in [&mut streamed, &mut plain] {
            turn.pointer_mut("/0/tool_calls/0")
                .and_then(|call| call.as_object_mut()?.remove("index"));
        }
        assert_eq!(streamed, plain, "{dialect:?}");
        assert!(
            [TEXT, "Let me think.", "Paris"].iter().all(|part| plain.to_string().contains(part))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_turn_is_that_of_the_accepted_answer_after_a_restart_or_a_resume() {
    for dialect in resumable() {
        for (delivery, second) in
            [(Delivery::Restart, Turn::answer(TEXT)), (Delivery::Resume, Turn::continues(TEXT))]
        {
            let script = [Turn::answer(TEXT).cut_after(5), second.tool_call("weather", "{}")];
            let (outcome, _) =
                call(Model::new().delivery(delivery), request(dialect, true).keep_turn(), script)
                    .await;
            let mut events = outcome.unwrap().into_events();
            assert!(events.reply().is_none());
            while events.next().await.transpose().unwrap().is_some() {}
            let reply = events.reply().unwrap();
            let turn = turn_of(reply).to_string();
            assert_eq!(
                (turn.matches("The keeper").count(), turn.matches(TEXT).count()),
                (1, 1),
                "{turn}"
            );
            assert!(turn.contains("weather") && *reply.finish_reason() == FinishReason::ToolCalls);
            assert_eq!((reply.text(), reply.history().attempts()), (TEXT, 2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn signatures_redacted_thinking_and_unknown_blocks_are_kept() {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta =
        |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let anthropic = [
        start(0, json!({"type": "thinking", "thinking": ""})),
        delta(0, json!({"type": "thinking_delta", "thinking": "Hm."})),
        delta(0, json!({"type": "signature_delta", "signature": "SIG"})),
        start(1, json!({"type": "redacted_thinking", "data": "XYZ"})),
        start(2, json!({"type": "novel", "input": {}, "extra": [1]})),
        delta(2, json!({"type": "input_json_delta", "partial_json": "{\"q\":"})),
        delta(2, json!({"type": "input_json_delta", "partial_json": "1}"})),
        start(3, json!({"type": "text", "text": ""})),
        delta(3, json!({"type": "citations_delta", "citation": {"url": "u"}})),
        delta(3, json!({"type": "text_delta", "text": "So."})),
        json!({"type": "message_stop"}),
    ];
    let content = json!([
        {"type": "thinking", "thinking": "Hm.", "signature": "SIG"},
        {"type": "redacted_thinking", "data": "XYZ"},
        {"type": "novel", "input": {"q": 1}, "extra": [1]},
        {"type": "text", "text": "So.", "citations": [{"url": "u"}]},
    ]);
    assert_eq!(streamed_turn(Dialect::Anthropic, &anthropic).await[0]["content"], content);

    let parts = [
        json!({"text": "A"}),
        json!({"text": "B"}),
        json!({"text": "", "thoughtSignature": "SIG"}),
    ];
    let mut gemini =
        parts.clone().map(|part| json!({"candidates": [{"content": {"parts": [part]}}]}));
    gemini[2]["candidates"][0]["finishReason"] = "STOP".into();
    assert_eq!(
        streamed_turn(Dialect::Gemini, &gemini).await[0]["parts"],
        json!([{"text": "AB"}, parts[2]])
    );

    let items =
        [json!({"type": "reasoning", "encrypted_content": "XYZ"}), json!({"type": "novel"})];
    let done = |item| json!({"type": "response.output_item.done", "item": item});
    let responses = [
        done(&items[0]),
        done(&items[1]),
        json!({"type": "response.completed", "response": {"output": []}}),
    ];
    assert_eq!(streamed_turn(Dialect::Responses, &responses).await, json!(items));

    let detail = |member: &str, value| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, member: value}]});
    let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}, "extra_content": {"s": 1}});
    let deltas = [
        detail("text", "H"),
        detail("text", "m"),
        detail("signature", "SIG"),
        json!({"tool_calls": [call]}),
    ];
    let mut chat = deltas.map(|delta| json!({"choices": [{"delta": delta}]}));
    chat[3]["choices"][0]["finish_reason"] = "tool_calls".into();
    let message = &streamed_turn(Dialect::Chat, &chat).await[0];
    assert_eq!(
        message["reasoning_details"],
        json!([{"type": "reasoning.text", "index": 0, "text": "Hm", "signature": "SIG"}])
    );
    assert_eq!(message["tool_calls"], json!([call]));
}

#[tokio::test(start_paused = true)]
async fn a_turn_and_its_results_are_appended_in_the_dialects_own_form() {
    let results = [
        json!({"role": "tool", "tool_call_id": "call_1_1", "content": "Error: \"down\""}),
        json!({"type": "function_call_output", "call_id": "call_1_1", "output": "Error: \"down\""}),
        json!({"type": "tool_result", "tool_use_id": "call_1_1", "content": "\"down\"", "is_error": true}),
        json!({"name": "clock", "response": {"error": "\"down\""}}),
        json!("clock"),
        json!({"toolUseId": "call_1_1", "content": [{"text": "\"down\""}], "status": "error"}),
        json!({"type": "function_result", "call_id": "call_1_1", "name": "clock", "result": "\"down\"", "is_error": true}),
    ];
    for (dialect, expected) in DIALECTS.into_iter().zip(results) {
        let mut request = request(dialect, true).keep_turn();
        let reply =
            ask(Model::new(), request.clone(), [full().tool_call("clock", "{}")]).await.0.unwrap();
        request.append_reply(&reply).unwrap();
        request
            .append_tool_results(reply.tool_calls().iter().zip([Ok("rain"), Err("\"down\"")]))
            .unwrap();
        let body = json_of(request.body()).to_string();
        let turn = turn_of(&reply).to_string();
        assert!(
            body.contains(&turn[1..turn.len() - 1]) && body.contains(&expected.to_string()),
            "{body}"
        );
        assert!(request.allows_empty_reply() && body.contains("rain"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_was_not_kept_or_is_foreign_or_too_large_is_an_error() {
    let plain = ask(Model::new(), chat(), [full()]).await.0.unwrap();
    assert!(chat().append_reply(&plain).unwrap_err().to_string().contains("keep_turn"));
    let kept = ask(Model::new(), chat().keep_turn(), [full()]).await.0.unwrap();
    assert!(request(Dialect::Gemini, true).append_reply(&kept).is_err());

    let long = [Turn::answer("word ".repeat(1000))];
    let (outcome, _) = call(Model::new().max_held_bytes(20_000), chat().keep_turn(), long).await;
    assert_eq!(events_of(outcome).await.1.unwrap().kind(), ErrorKind::ResponseTooLarge);
}

#[tokio::test(start_paused = true)]
async fn cached_and_reasoning_tokens_are_counted_apart_within_the_totals() {
    let details = json!({"cached_tokens": 60, "cache_write_tokens": 30});
    let thought = json!({"reasoning_tokens": 5});
    for (dialect, reply, written) in [
        (
            Dialect::Chat,
            json!({"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 100,
            "completion_tokens": 7, "prompt_tokens_details": details, "completion_tokens_details": thought}}),
            30,
        ),
        (
            Dialect::Responses,
            json!({"output": [{"type": "novel"}], "usage": {"input_tokens": 100,
            "output_tokens": 7, "input_tokens_details": details, "output_tokens_details": thought}}),
            30,
        ),
        (
            Dialect::Anthropic,
            json!({"content": [{"type": "text", "text": "Hi"}], "usage": {"input_tokens": 10, "output_tokens": 7,
            "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens_details": {"thinking_tokens": 5}}}),
            30,
        ),
        (
            Dialect::Gemini,
            json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}], "usageMetadata": {"promptTokenCount": 100,
            "candidatesTokenCount": 2, "thoughtsTokenCount": 5, "cachedContentTokenCount": 60}}),
            0,
        ),
    ] {
        let usage = ask(Model::new(), request(dialect, false), [body(200, reply)])
            .await
            .0
            .unwrap()
            .history()
            .usage();
        assert_eq!(
            (usage.input_tokens(), usage.cached_tokens(), usage.cache_write_tokens()),
            (100, 60, written)
        );
        assert_eq!((usage.output_tokens(), usage.reasoning_tokens()), (7, 5));
    }
}

#[tokio::test(start_paused = true)]
async fn the_trail_names_each_attempts_target_and_the_reply_who_answered_after_a_late_fallback() {
    let last = r#"{"id":"r2","model":"backup-2026","choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}"#;
    let first = Turn::answer(TEXT).delay(ms(300)).header("x-request-id", "req_1").cut_after(2);
    let backup = policy::Target::endpoint("https://other.example").unwrap().with_model("backup");
    let layer =
        Model::new().max_retries(0).delivery(Delivery::Restart).policy(policy::fallback([backup]));
    let reply = ask(layer, chat(), [first, sse(&[last])]).await.0.unwrap();
    assert_eq!((reply.id(), reply.model()), (Some("r2"), Some("backup-2026")));

    let trail = reply
        .history()
        .records()
        .map(|r| (r.model(), r.host(), r.request_id(), r.time_to_first_output()));
    let home = chat().uri().clone();
    assert_eq!(
        trail.collect::<Vec<_>>(),
        [
            (Some("test-model"), home.host(), Some("req_1"), Some(ms(300))),
            (Some("backup"), Some("other.example"), None, Some(ms(0))),
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn spans_name_the_operation_and_the_provider() {
    let log = crate::call::traces::log();
    ask(Model::new(), request(Dialect::Anthropic, true), [full()]).await.0.unwrap();
    let named = r#"gen_ai.operation.name="chat" gen_ai.provider.name="anthropic""#;
    assert!(
        log.all().iter().all(|line| line.contains(named)) && log.all().len() == 2,
        "{:?}",
        log.all()
    );
}

#[tokio::test(start_paused = true)]
async fn a_history_names_the_host_and_not_its_password() {
    let mut request = chat();
    *request.uri_mut() = "https://user:hunter2@host.example:8443/chat/completions".parse().unwrap();
    let response = call(Model::new(), request, [Turn::answer("Hi")]).await.0.unwrap();
    let reply = response.into_reply().await.unwrap();
    assert_eq!(reply.history().records().next().unwrap().host(), Some("host.example"));
    assert!(!format!("{reply:?}").contains("hunter2"));
}
