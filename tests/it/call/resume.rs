use serde_json::json;

use crate::support::{grammar::hear, *};

const START: &str = "The keeper climbed the stairs";
const REST: &str = " at dusk, señor, and lit the 灯.";

fn resuming() -> Model {
    Model::new().delivery(Delivery::Resume)
}

fn broken() -> Turn {
    Turn::answer(TEXT).cut_after(5)
}

/// Reads the script as bytes and as events, checks that the two agree, and returns the former.
async fn spliced(layer: Model, dialect: Dialect, script: &[Turn]) -> (grammar::Heard, Provider) {
    let (outcome, provider) = call(layer.clone(), request(dialect, true), script.to_vec()).await;
    let (bytes, error) = bytes_of(outcome).await;
    let heard = hear(dialect, &bytes);
    assert!(error.is_none() && heard.endings == 1, "{error:?}");
    let reply = ask(layer, request(dialect, true), script.to_vec()).await.0.unwrap();
    assert_eq!(
        (reply.text(), reply.usage().unwrap().output_tokens()),
        (&*heard.text, heard.output_tokens)
    );
    assert!(reply.tool_calls().iter().map(ToolCall::arguments).eq(&heard.tools));
    (heard, provider)
}

#[tokio::test(start_paused = true)]
async fn whatever_the_continuation_repeats_is_dropped() {
    for dialect in resumable() {
        for continuation in
            [REST.into(), TEXT.into(), format!("\n{TEXT}"), format!("climbed the stairs{REST}")]
        {
            assert_eq!(
                spliced(resuming(), dialect, &[broken(), Turn::answer(continuation)]).await.0.text,
                TEXT
            );
        }
        let script = [broken(), Turn::answer(" the stairs again")];
        let (heard, _) = spliced(resuming(), dialect, &script).await;
        assert_eq!(heard.text, format!("{START} the stairs again"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_continuation_that_repeats_and_then_differs_is_rejected() {
    for differs in ["The keeper climbed a ladder", "keeper climbed the wall", "The keeper climbed"]
    {
        let (heard, provider) = spliced(
            resuming(),
            Dialect::Chat,
            &[broken(), Turn::answer(differs), Turn::answer(REST)],
        )
        .await;
        assert_eq!((&*heard.text, provider.requests().len()), (TEXT, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn text_is_held_back_only_while_it_matches() {
    use futures::StreamExt;
    let script = [broken(), Turn::answer(" at dusk").stall_after(2)];
    let events = call(resuming().backoff(secs(0)), chat(), script).await.0.unwrap().into_events();
    let events: Vec<_> =
        events.take_until(tokio::time::sleep(secs(1))).map(Result::unwrap).collect().await;
    assert_eq!(text_of(&events), format!("{START} at dusk"));
}

#[tokio::test(start_paused = true)]
async fn it_resumes_again_through_errors_and_onto_a_fallback_without_stacking() {
    let script = [
        broken(),
        Turn::status(503),
        Turn::answer(REST).overload_after(2),
        Turn::error(429, "insufficient_quota", ""),
        Turn::answer(" señor, and lit the 灯."),
    ];
    for dialect in resumable() {
        let (heard, provider) =
            spliced(resuming().policy(policy::fallback(["other"])), dialect, &script).await;
        let last = sent(&provider).pop().unwrap();
        assert_eq!(heard.text, TEXT);
        assert!(
            last.contains(&format!("\"{START} at dusk,\"")) && last.matches("cut off").count() == 1,
            "{last}"
        );
        assert_eq!(ModelRequest::from(provider.requests().pop().unwrap()).model(), Some("other"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_call_arrives_once_and_whole_with_the_reasoning_that_signed_it() {
    let with_call = |text: &str| Turn::answer(text).tool_call("t", r#"{"a":1}"#);
    for dialect in resumable() {
        let script = [
            with_call(START).cut_after(6),
            with_call(" at").cut_after(2),
            with_call(" dusk").reasoning("signed thought"),
        ];
        let (heard, _) = spliced(resuming(), dialect, &script).await;
        assert_eq!(
            (heard.text, heard.tools),
            (format!("{START} at dusk"), vec![r#"{"a":1}"#.into()])
        );
        assert_eq!(
            ask(resuming(), request(dialect, true), script).await.0.unwrap().reasoning(),
            "signed thought"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_is_not_repeated_and_usage_is_summed() {
    let script = [
        Turn::answer(TEXT).reasoning("one two").cut_after(1),
        Turn::answer(TEXT).reasoning("one two"),
    ];
    let (outcome, provider) = call(resuming(), chat(), script).await;
    let reply = reply_of(outcome).await.unwrap();
    assert_eq!(
        (reply.reasoning(), reply.text(), &sent(&provider)[0]),
        ("one", TEXT, &sent(&provider)[1])
    );

    let script = [broken().usage(10, 0), Turn::answer(REST).usage(20, 7)];
    let (bytes, _) =
        bytes_of(call(resuming(), request(Dialect::Anthropic, true), script).await.0).await;
    assert!(
        String::from_utf8(bytes)
            .unwrap()
            .contains(r#""usage":{"input_tokens":30,"output_tokens":8}"#)
    );
}

#[tokio::test(start_paused = true)]
async fn a_prefill_is_trimmed_and_its_whitespace_is_not_doubled() {
    for continuation in [" three", "three"] {
        let layer = resuming().continuation(Continuation::VllmPrefill);
        let script = [Turn::answer("one, two, ").cut_after(3), Turn::answer(continuation)];
        let (heard, provider) = spliced(layer, Dialect::Chat, &script).await;
        let body = json_of(provider.requests()[1].body());
        assert_eq!(heard.text, "one, two, three");
        assert_eq!(
            body["messages"].as_array().unwrap()[1..],
            [json!({"role": "assistant", "content": "one, two,"})]
        );
        assert_eq!(
            (&body["continue_final_message"], &body["add_generation_prompt"]),
            (&json!(true), &json!(false))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn whitespace_between_reasoning_and_a_cut_is_not_doubled() {
    let answer = |text| Turn::answer(text).reasoning("hm");
    for dialect in resumable() {
        let script = [answer("\n\n").cut_after(2), answer("\n\nYes")];
        assert_eq!(spliced(resuming(), dialect, &script).await.0.text, "\n\nYes");
    }
}

#[tokio::test(start_paused = true)]
async fn a_judge_sees_the_spliced_whole() {
    let layer = resuming().retry_if_reply(|reply| reply.text() != TEXT);
    assert_eq!(
        spliced(layer, Dialect::Responses, &[broken(), Turn::answer(REST)]).await.0.text,
        TEXT
    );
}

#[tokio::test(start_paused = true)]
async fn where_no_faithful_splice_exists_the_error_says_why() {
    let thinking = || Turn::answer(TEXT).reasoning("one two").cut_after(1);
    let server_tool = sse(&[
        r#"{"type":"content_block_start","index":0,"content_block":{"type":"server_tool_use"}}"#,
    ]);
    let no_deltas = sse(&[
        r#"{"type":"response.reasoning_text.delta","delta":"hm"}"#,
        r#"{"type":"response.output_item.added","item":{"type":"message"}}"#,
        r#"{"type":"response.content_part.done","part":{"text":"All at once"}}"#,
    ]);
    for (request, turn, why) in [
        (with_fields(chat(), json!({"n": 2})), broken(), "several choices"),
        (
            with_fields(chat(), json!({"response_format": {"type": "json_schema"}})),
            broken(),
            "schema",
        ),
        (
            with_fields(
                request(Dialect::Gemini, true),
                json!({"generationConfig": {"responseSchema": {"type": "object"}}}),
            ),
            broken(),
            "schema",
        ),
        (
            with_fields(request(Dialect::Ollama, true), json!({"format": "json"})),
            broken(),
            "schema",
        ),
        (
            with_fields(request(Dialect::Responses, true), json!({"conversation": "c"})),
            broken(),
            "keeps its conversation",
        ),
        (
            with_fields(request(Dialect::Anthropic, true), json!({"thread": {"id": "t"}})),
            broken(),
            "keeps its conversation",
        ),
        (chat(), Turn::answer("0".repeat(5000)).cut_after(1), "repeats itself"),
        (chat(), sse(&[r#"{"choices":[{"delta":{"content":"Hi \ud83d"}}]}"#]), "halves"),
        (request(Dialect::Anthropic, true), thinking(), "reasoning block"),
        (request(Dialect::Responses, true), thinking(), "reasoning block"),
        (request(Dialect::Anthropic, true), server_tool, "server-side tool"),
        (request(Dialect::Responses, true), no_deltas, "deltas"),
    ] {
        let (reply, sent) = ask(resuming(), request, [turn, Turn::answer(REST)]).await;
        let error = reply.unwrap_err();
        assert!(
            error.kind() == ErrorKind::CannotResume && error.to_string().contains(why) && sent == 1,
            "{error}"
        );
        assert_eq!(error.downcast_ref::<ModelError>().unwrap().kind(), ErrorKind::Cut);
    }
}

#[tokio::test(start_paused = true)]
async fn a_continuation_in_another_form_is_never_passed_on() {
    let plain = body(200, json!({"choices": [{"message": {"content": REST}}]}));
    for turn in [
        plain,
        body(200, "\x1f gzip"),
        body(200, "x").header("content-encoding", "br"),
        sse(&[r#"{"novel":1}"#]),
    ] {
        let (bytes, error) = bytes_of(call(resuming(), chat(), [broken(), turn]).await.0).await;
        assert_eq!(
            (&*hear(Dialect::Chat, &bytes).text, error.unwrap().kind()),
            (START, ErrorKind::CannotResume)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_malformed_continuation_neither_repeats_text_nor_breaks_the_stream() {
    let in_other_block = sse(&[
        r#"{"type":"content_block_start","content_block":{"type":"novel"}}"#,
        r#"{"type":"content_block_delta","delta":{"type":"text_delta","text":"The keeper climbed the stairs."}}"#,
        r#"{"type":"message_stop"}"#,
    ]);
    let block_missing = sse(&[r#"{"type":"content_block_start"}"#, r#"{"type":"message_stop"}"#]);
    let in_other_item = sse(&[
        r#"{"type":"response.output_item.added","output_index":0,"item":{"type":"novel"}}"#,
        r#"{"type":"response.output_text.delta","output_index":0,"delta":"The keeper climbed the stairs."}"#,
        r#"{"type":"response.completed","response":{}}"#,
    ]);
    for (dialect, turn) in [
        (Dialect::Anthropic, in_other_block),
        (Dialect::Anthropic, block_missing),
        (Dialect::Responses, in_other_item),
    ] {
        let script = [Turn::answer(format!("{START}.")).cut_after(5), turn];
        let (bytes, _) = bytes_of(call(resuming(), request(dialect, true), script).await.0).await;
        let reread = ask(Model::new(), request(dialect, true), [Turn::raw(200, [bytes])]).await.0;
        assert_eq!(reread.unwrap().text(), format!("{START}."));
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_was_never_announced_still_closes_with_the_whole_text() {
    let delta = json!({"type": "response.output_text.delta", "item_id": "m", "delta": START});
    let script = [sse(&[&delta.to_string()]), Turn::answer(REST)];
    let (bytes, _) =
        bytes_of(call(resuming(), request(Dialect::Responses, true), script).await.0).await;
    let last = json_of(str::from_utf8(&bytes).unwrap().rsplit("data: ").next().unwrap().as_bytes());
    assert_eq!(last["response"]["output"][0]["content"][0]["text"], TEXT);
}

#[tokio::test(start_paused = true)]
async fn after_a_prefill_only_a_repeat_of_the_whole_text_is_dropped() {
    let layer = resuming().continuation(Continuation::Prefill);
    for (continuation, added) in [
        (TEXT.to_owned(), REST),
        (" keeper climbed the stairs".into(), " keeper climbed the stairs"),
        (" keeper climbed the wall".into(), " keeper climbed the wall"),
    ] {
        let (heard, _) =
            spliced(layer.clone(), Dialect::Chat, &[broken(), Turn::answer(continuation)]).await;
        assert_eq!(heard.text, format!("{START}{added}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_starts_over_from_the_requests_own_prefill_repeats_nothing() {
    for (dialect, lead) in resumable().flat_map(|dialect| [(dialect, "Story: "), (dialect, "")]) {
        let mut request = request(dialect, true);
        request.append_message(Role::Assistant, "Story: ").unwrap();
        let script = [Turn::answer(TEXT).cut_after(2), Turn::answer(format!("{lead}{TEXT}"))];
        assert_eq!(ask(resuming(), request, script).await.0.unwrap().text(), TEXT);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeat_without_the_trailing_whitespace_completes_the_answer() {
    let script =
        [Turn::answer(format!("{START}.\n")).cut_after(6), Turn::answer(format!("{START}."))];
    assert_eq!(spliced(resuming(), Dialect::Chat, &script).await.0.text, format!("{START}.\n"));
}

#[tokio::test(start_paused = true)]
async fn a_malformed_tool_call_is_kept_back_and_asked_for_again() {
    let with_call = |text: &str, arguments| Turn::answer(text).tool_call("pay", arguments);
    let script =
        [with_call(START, r#"{"sum":1"#), with_call("", "{"), with_call("", r#"{"sum":10}"#)];
    for dialect in [Dialect::Chat, Dialect::Responses, Dialect::Anthropic] {
        assert_eq!(spliced(resuming(), dialect, &script).await.0.tools, [r#"{"sum":10}"#]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_splice_hides_neither_a_tool_call_nor_a_late_token_limit() {
    let read = async |events: &[&str]| {
        bytes_of(call(resuming(), chat(), [broken(), sse(events)]).await.0).await
    };
    let call = json!({"choices": [{"message": {"tool_calls": [{"function": {"name": "t"}}]}}]});
    assert_eq!(
        read(&[&call.to_string(), "[DONE]"]).await.1.unwrap().kind(),
        ErrorKind::CannotResume
    );

    let finish = |reason| {
        json!({"choices": [{"delta": {"content": "!"}, "finish_reason": reason}]}).to_string()
    };
    let (bytes, _) = read(&[&finish("stop"), &finish("length"), "[DONE]"]).await;
    assert!(String::from_utf8(bytes).unwrap().contains(r#""finish_reason":"length""#));
}

#[tokio::test(start_paused = true)]
async fn what_a_splice_writes_counts_as_held() {
    let long_id = json!({"id": "x".repeat(10_000), "choices": [{"delta": {"content": START}}]});
    let many_calls = (0..50).fold(Turn::answer(""), |turn, _| turn.tool_call("t", "{}"));
    let script = [sse(&[&long_id.to_string()]), many_calls];
    let error = ask(resuming().max_held_bytes(100_000), chat(), script).await.0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResponseTooLarge);
}

#[tokio::test(start_paused = true)]
async fn a_request_without_a_conversation_is_not_resumed_even_before_its_first_text() {
    let request = ModelRequest::post("http://h/api/generate", &json!({"model": "m"})).unwrap();
    let script = [body(200, json!({"thinking": "hm", "done": false})), Turn::answer(TEXT)];
    let error = ask(resuming(), request, script).await.0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CannotResume);
}

/// The bytes of a stream in which `first` breaks off and `second` goes on.
async fn joined(dialect: Dialect, first: Turn, second: Turn) -> (String, Provider) {
    let (outcome, provider) = call(resuming(), request(dialect, true), [first, second]).await;
    let (bytes, error) = bytes_of(outcome).await;
    assert!(error.is_none(), "{error:?}");
    (String::from_utf8(bytes).unwrap(), provider)
}

#[tokio::test(start_paused = true)]
async fn a_splice_invents_no_finish_reason() {
    let rest = json!({"choices": [{"delta": {"content": REST}}]}).to_string();
    let (chat, _) = joined(Dialect::Chat, broken(), sse(&[&rest, "[DONE]"])).await;
    assert!(chat.ends_with("[DONE]\n\n") && !chat.contains("\"stop\""), "{chat}");

    let blocked = sse(&[r#"{"promptFeedback":{"blockReason":"OTHER"}}"#]);
    let (gemini, _) = joined(Dialect::Gemini, broken(), blocked).await;
    assert!(gemini.contains("blockReason") && !gemini.contains("finishReason"), "{gemini}");
}

#[tokio::test(start_paused = true)]
async fn a_splice_keeps_geminis_continuation_token() {
    let candidate = json!({"content": {"parts": [{"text": REST}]}, "finishReason": "CONTINUATION", "continuationToken": "next"});
    let rest = sse(&[&json!({"candidates": [candidate]}).to_string()]);
    assert!(
        joined(Dialect::Gemini, broken(), rest).await.0.contains(r#""continuationToken":"next""#)
    );
}

#[tokio::test(start_paused = true)]
async fn a_splice_keeps_each_messages_phase_and_sends_it_back() {
    let message = |id: &str, phase: &str, text: &str| {
        let item = json!({"type": "message", "id": id, "phase": phase});
        [
            json!({"type": "response.output_item.added", "item": item}),
            json!({"type": "response.output_text.delta", "item_id": id, "delta": text}),
        ]
        .map(|event| data(&event))
    };
    let first = Turn::raw(200, message("a", "commentary", START));
    let events = [message("b", "commentary", REST), message("c", "final_answer", "Done.")];
    let completed = data(&json!({"type": "response.completed", "response": {}}));
    let second = Turn::raw(200, events.into_iter().flatten().chain([completed]));
    let (stream, provider) = joined(Dialect::Responses, first, second).await;

    let last = json_of(stream.rsplit("data: ").next().unwrap().as_bytes());
    let output = last["response"]["output"].as_array().unwrap().iter();
    let output: Vec<_> =
        output.map(|item| json!([item["phase"], item["content"][0]["text"]])).collect();
    assert_eq!(output, [json!(["commentary", TEXT]), json!(["final_answer", "Done."])]);
    assert_eq!(json_of(provider.requests()[1].body())["input"][1]["phase"], "commentary");
}

#[tokio::test(start_paused = true)]
async fn a_character_that_came_in_two_events_is_sent_back_as_one() {
    let delta = |text| format!(r#"{{"choices":[{{"delta":{{"content":"{text}"}}}}]}}"#);
    let first = sse(&[&delta(r"Hi \ud83d"), &delta(r"\ude00 and \\ud83d")]);
    let (outcome, provider) = call(resuming(), chat(), [first, Turn::answer(" bye")]).await;
    assert_eq!(reply_of(outcome).await.unwrap().text(), r"Hi 😀 and \ud83d bye");
    assert_eq!(
        json_of(provider.requests()[1].body())["messages"][1]["content"],
        r"Hi 😀 and \ud83d"
    );
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_the_repetition_guard_stopped_is_not_continued() {
    let script = [Turn::answer("round and ".repeat(900)), Turn::answer(" done.")];
    let (reply, sent) = ask(resuming().policy(policy::repetition_guard()), chat(), script).await;
    let error = reply.unwrap_err();
    assert!(
        error.kind() == ErrorKind::CannotResume && error.message().contains("loop") && sent == 1
    );
}
