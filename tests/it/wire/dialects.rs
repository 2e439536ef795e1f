//! When an answer is whole, and what it says.

use serde_json::json;

use crate::support::*;

const HI: &str = r#"{"choices":[{"index":0,"delta":{"content":"Hi"}}]}"#;
const STOP: &str = r#"{"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}"#;
const GEMINI_HI: &str = r#"{"candidates":[{"content":{"parts":[{"text":"Hi"}]}}]}"#;
const GEMINI_STOP: &str = r#"{"candidates":[{"finishReason":"STOP"}]}"#;

/// Reads one turn, with no retries.
async fn read(request: ModelRequest, turn: Turn) -> Result<Reply, ModelError> {
    ask(Model::new().without_defaults(), request, [turn]).await.0
}

#[tokio::test(start_paused = true)]
async fn every_dialect_gives_the_same_reply_and_its_own_bytes() {
    let turn = Turn::answer(TEXT)
        .reasoning("Let me think")
        .tool_call("a", r#"{"x":1}"#)
        .tool_call("b", r#"{"y":"é"}"#);
    for (dialect, stream) in forms() {
        let reply = read(request(dialect, stream), turn.clone()).await.unwrap();
        let calls: Vec<_> = reply
            .tool_calls()
            .iter()
            .map(|call| (call.index(), call.name(), call.arguments()))
            .collect();
        assert_eq!(calls, [(0, "a", r#"{"x":1}"#), (1, "b", r#"{"y":"é"}"#)], "{dialect:?}");
        assert_eq!(
            (reply.text(), reply.reasoning(), reply.finish_reason()),
            (TEXT, "Let me think", &FinishReason::ToolCalls)
        );
        assert_eq!(
            reply.usage().map(|usage| (usage.input_tokens(), usage.output_tokens())),
            Some((3, 5))
        );

        for delivery in
            [Delivery::FirstOutput, Delivery::Complete, Delivery::Restart, Delivery::Resume]
        {
            let (outcome, _) =
                call(Model::new().delivery(delivery), request(dialect, stream), [turn.clone()])
                    .await;
            let (bytes, error) = bytes_of(outcome).await;
            assert!(
                error.is_none() && bytes == wire(dialect, stream, turn.clone()).await,
                "{dialect:?} {delivery:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_before_output_is_retried_unseen() {
    let turn = || Turn::answer(TEXT);
    for (dialect, stream) in forms() {
        for fault in [
            turn().cut_after(0),
            turn().end_after(0),
            turn().stall_after(0),
            turn().overload_after(0),
            turn().keep_alives_after(0),
        ] {
            let (reply, sent) =
                ask(Model::new(), request(dialect, stream), [fault.clone(), turn()]).await;
            assert_eq!((reply.unwrap().text(), sent), (TEXT, 2), "{dialect:?} {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_after_output_is_an_error_unless_delivery_is_complete() {
    let turn = || Turn::answer(TEXT);
    for dialect in DIALECTS {
        for (fault, kind) in [
            (turn().cut_after(2), ErrorKind::Cut),
            (turn().end_after(2), ErrorKind::Cut),
            (turn().stall_after(2), ErrorKind::Stall),
            (turn().overload_after(2), ErrorKind::Overload),
        ] {
            let (outcome, provider) =
                call(Model::new(), request(dialect, true), [fault.clone(), turn()]).await;
            let (bytes, error) = bytes_of(outcome).await;
            let error = error.unwrap();
            assert_eq!(
                (error.kind(), error.delivered_bytes(), provider.requests().len()),
                (kind, bytes.len() as u64, 1)
            );
            assert_eq!(error.history().stop_reason(), Some(StopReason::Delivered));

            let (reply, sent) = ask(
                Model::new().delivery(Delivery::Complete),
                request(dialect, true),
                [fault, turn()],
            )
            .await;
            assert_eq!((reply.unwrap().text(), sent), (TEXT, 2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn odd_but_healthy_chat_streams_are_whole() {
    let parts = r#"{"choices":[{"delta":{"content":[{"type":"thinking","thinking":[{"text":"hm"}]},{"type":"text","text":"Hi"}]}}]}"#;
    let repeats = r#"{"choices":[{"delta":{"content":""},"message":{"content":"Hi"},"finish_reason":"stop"}]}"#;
    for turn in [
        sse(&[HI, STOP]),
        sse(&[HI, "[DONE]"]),
        sse(&[HI, STOP]).cut_after(2),
        sse(&[HI, STOP]).stall_after(2),
        sse(&[r#"{"choices":[],"error":null}"#, r#"{"novel":1}"#, "ping", HI, STOP, STOP, "[DONE]"]),
        sse(&[HI, r#"{"choices":[{"finish_reason":"brand_new"}]}"#]),
        sse(&[parts, STOP]),
        sse(&[HI, repeats]),
        body(200, format!("\u{feff}: hello\r\rdata:{HI}\r\n\r\ndata: [DONE]")),
        body(200, "\n\n {\"choices\":[{\"message\":{\"content\":\"Hi\"},\"finish_reason\":\"\"}]}\ndata: [DONE]\n\n").header("content-type", "text/event-stream"),
    ] {
        assert_eq!(read(chat(), turn.clone()).await.unwrap().text(), "Hi", "{turn:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn chat_streams_that_only_look_finished_are_failures() {
    let second = r#"{"choices":[{"index":1,"delta":{"content":"Ho"}}]}"#;
    for (turn, kind) in [
        (sse(&[HI, r#"{"error":{"message":"Died","code":500}}"#, "[DONE]"]), ErrorKind::Server),
        (sse(&[HI, r#"{"choices":[{"finish_reason":"error"}]}"#, "[DONE]"]), ErrorKind::Server),
        (
            sse(&[HI, r#"{"choices":[],"x_groq":{"error":"over capacity"}}"#, "[DONE]"]),
            ErrorKind::Server,
        ),
        (sse(&[HI, r#"{"choices":[{"delta":{"cont"#, STOP]), ErrorKind::Cut),
        (sse(&[HI, second, STOP]), ErrorKind::Cut),
        (
            body(200, "error: {\"code\":400,\"message\":\"Bad\"}\n\ndata: [DONE]\n\n"),
            ErrorKind::InvalidRequest,
        ),
        (body(200, " \n"), ErrorKind::Cut),
        (body(200, "<html>Sign in</html>"), ErrorKind::UnknownFormat),
        (body(200, r#"{"error":{"code":502,"message":"Upstream"}}"#), ErrorKind::Server),
    ] {
        assert_eq!(read(chat(), turn.clone()).await.unwrap_err().kind(), kind, "{turn:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn half_an_event_never_reaches_the_caller() {
    let whole = format!("data: {HI}\n\ndata: {STOP}\n\n");
    let turn = body(200, format!("{whole}data: {{\"usa")).header("content-length", "999");
    let (outcome, _) = call(Model::new(), chat(), [turn]).await;
    assert!(!outcome.as_ref().unwrap().headers().contains_key("content-length"));
    let (bytes, error) = bytes_of(outcome).await;
    assert!(error.is_none() && bytes == format!("{whole}data: [DONE]\n\n").as_bytes());
}

#[tokio::test(start_paused = true)]
async fn gemini_is_read_to_its_end() {
    let gemini = || request(Dialect::Gemini, true);
    let twice = sse(&[GEMINI_HI, GEMINI_STOP, GEMINI_HI, GEMINI_STOP]).pace(secs(30));
    assert_eq!(read(gemini(), twice.clone()).await.unwrap().text(), "HiHi");
    assert_eq!(read(gemini(), twice.end_after(3)).await.unwrap_err().kind(), ErrorKind::Cut);

    let array = format!("[{GEMINI_HI}\n,\r\n{GEMINI_STOP}\n");
    assert_eq!(read(gemini(), body(200, format!("{array}]"))).await.unwrap().text(), "Hi");
    assert_eq!(read(gemini(), body(200, array)).await.unwrap_err().kind(), ErrorKind::Cut);

    let blocked =
        read(gemini(), sse(&[r#"{"promptFeedback":{"blockReason":"SAFETY"}}"#])).await.unwrap();
    assert_eq!(blocked.finish_reason(), &FinishReason::ContentFilter);
}

#[tokio::test(start_paused = true)]
async fn ollama_needs_done_even_when_not_streaming() {
    let turn = body(200, json!({"message": {"content": "Hi"}, "done": false}));
    assert_eq!(
        read(request(Dialect::Ollama, false), turn).await.unwrap_err().kind(),
        ErrorKind::Cut
    );
}

#[tokio::test(start_paused = true)]
async fn responses_output_counts_once_wherever_it_comes() {
    let delta = r#"{"type":"response.output_text.delta","delta":"Hi"}"#;
    let item = json!({"type": "message", "content": [{"type": "output_text", "text": "Hi"}]});
    let done = json!({"type": "response.output_item.done", "item": item}).to_string();
    let tool_done = r#"{"type":"response.web_search_call.completed"}"#;
    let [full, empty] = [json!([item]), json!([])].map(|output| {
        json!({"type": "response.completed", "response": {"output": output}}).to_string()
    });
    for turn in
        [sse(&[tool_done, delta, &done, &full]), sse(&[&done, &empty, "[DONE]"]), sse(&[&full])]
    {
        assert_eq!(read(request(Dialect::Responses, true), turn).await.unwrap().text(), "Hi");
    }
}

#[tokio::test(start_paused = true)]
async fn tool_calls_are_told_apart_however_a_server_numbers_them() {
    for key in [r#""index":0,"#, ""] {
        let call = |members: &str| {
            format!(r#"{{"choices":[{{"delta":{{"tool_calls":[{{{key}{members}}}]}}}}]}}"#)
        };
        let first = call(r#""id":"1","function":{"name":"a","arguments":"{"}"#);
        let rest = call(r#""function":{"arguments":"}"}"#);
        let second = call(r#""id":"2","function":{"name":"b","arguments":"null"}"#);
        let reply = read(chat(), sse(&[&first, &rest, &second, STOP])).await.unwrap();
        let calls: Vec<_> = reply
            .tool_calls()
            .iter()
            .map(|call| (call.id(), call.arguments(), call.is_well_formed()))
            .collect();
        assert_eq!(calls, [("1", "{}", true), ("2", "null", true)]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_block_is_output() {
    let start = r#"{"type":"content_block_start","index":0,"content_block":{"type":"hologram"}}"#;
    let (reply, sent) = ask(
        Model::new(),
        request(Dialect::Anthropic, true),
        [sse(&[start, r#"{"type":"message_stop"}"#])],
    )
    .await;
    assert!(!reply.unwrap().is_empty() && sent == 1);
}

#[tokio::test(start_paused = true)]
async fn compressed_and_foreign_bodies_pass_through_untouched() {
    for (bytes, encoding) in [
        (&b"\x1f\x8b\x08 gzip"[..], "identity"),
        (b"brotli", "br"),
        (b"{\"result\":\"Hi\"}", "identity"),
    ] {
        let script =
            [Turn::status(503), Turn::raw(200, [bytes]).header("content-encoding", encoding)];
        let (got, error) = bytes_of(call(Model::new(), chat(), script.clone()).await.0).await;
        assert!(got == bytes && error.is_none());
        assert_eq!(
            ask(Model::new(), chat(), script).await.0.unwrap_err().kind(),
            ErrorKind::UnknownFormat
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_document_on_an_unknown_path_is_retried() {
    let whole = Turn::raw(200, ["{\"data\":", "[]}"]).header("content-type", "application/json");
    let request = ModelRequest::post("http://h/v1/embeddings", &json!({"input": "x"})).unwrap();
    let (outcome, _) = call(
        Model::new(),
        request,
        [whole.clone().cut_after(1), whole.clone().stall_after(1), whole],
    )
    .await;
    assert_eq!(bytes_of(outcome).await.0, b"{\"data\":[]}");
}

fn gemini_chunk(part: serde_json::Value, finish: &str) -> String {
    json!({"candidates": [{"content": {"parts": [part]}, "finishReason": finish}]}).to_string()
}

#[tokio::test(start_paused = true)]
async fn a_finish_reason_that_means_failure_is_not_a_whole_answer() {
    let gemini = |finish| (Dialect::Gemini, gemini_chunk(json!({"text": "Half"}), finish));
    let responses = |response| {
        (
            Dialect::Responses,
            json!({"type": "response.incomplete", "response": response}).to_string(),
        )
    };
    for ((dialect, event), attempts) in [
        (gemini("OTHER"), 3),
        (gemini("MISSING_THOUGHT_SIGNATURE"), 1),
        (responses(json!({"incomplete_details": {"reason": "interrupted"}})), 6),
        (responses(json!({"status": "cancelled"})), 1),
    ] {
        let layer = Model::new().delivery(Delivery::Complete);
        let (reply, sent) = ask(layer, request(dialect, true), [sse(&[&event])]).await;
        assert!(reply.is_err() && sent == attempts, "{event}: {reply:?} after {sent}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_only_looks_like_the_start_of_an_answer_is_retried() {
    let fallback = r#"{"type":"content_block_start","content_block":{"type":"fallback"}}"#;
    for (dialect, stream, turn) in [
        (Dialect::Chat, false, body(200, json!({"object": "chat.completion"}))),
        (Dialect::Chat, true, sse(&[r#"{"choices":null}"#, "[DONE]"])),
        (Dialect::Gemini, true, sse(&[r#"{"modelVersion":"m"}"#])),
        (Dialect::Anthropic, true, sse(&[fallback]).overload_after(1)),
    ] {
        let reply = ask(Model::new(), request(dialect, stream), [turn, Turn::answer(TEXT)]).await.0;
        assert_eq!(reply.unwrap().text(), TEXT);
    }
}

#[tokio::test(start_paused = true)]
async fn a_break_after_geminis_stop_is_a_cut_only_where_more_was_likely() {
    let [text, image, tool] = ["text", "inlineData", "codeExecutionResult"]
        .map(|kind| gemini_chunk(json!({kind: "x"}), "STOP"));
    for (chunks, whole) in
        [(&[&*text][..], true), (&[&image], true), (&[&tool], false), (&[&text, &text], false)]
    {
        let script = [sse(chunks).cut_after(2)];
        let reply = ask(Model::new(), request(Dialect::Gemini, true), script).await.0;
        assert_eq!(reply.is_ok(), whole, "{chunks:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn geminis_stop_before_its_code_has_run_is_a_cut_even_at_a_clean_end() {
    let code = |finish| gemini_chunk(json!({"executableCode": {"code": "print(1)"}}), finish);
    let (stop, limit) = (code("STOP"), code("MAX_TOKENS"));
    let result = gemini_chunk(json!({"codeExecutionResult": {"output": "1"}}), "STOP");
    let call = gemini_chunk(json!({"functionCall": {"name": "t", "args": {}}}), "STOP");
    for (chunks, error) in [
        (&[&*stop][..], Some(ErrorKind::Cut)),
        (&[&stop, &result], None),
        (&[&stop, &call], None),
        (&[&limit], None),
    ] {
        let reply = ask(Model::new(), request(Dialect::Gemini, true), [sse(chunks)]).await.0;
        assert_eq!(reply.err().map(|error| error.kind()), error, "{chunks:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_a_router_calls_a_stop_is_not_asked_again() {
    let choice = json!({"message": {}, "finish_reason": "stop", "native_finish_reason": "refusal"});
    let script = [body(200, json!({"choices": [choice]}))];
    let (reply, sent) = ask(Model::new(), request(Dialect::Chat, false), script).await;
    assert_eq!((reply.unwrap().finish_reason(), sent), (&FinishReason::ContentFilter, 1));
}
