//! Input past each limit.

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_limit_has_its_own_error_and_is_not_retried() {
    let small = || Model::new().max_event_bytes(1000).max_held_bytes(5000);
    let long = Turn::answer("word ".repeat(2000));
    for (layer, turn, kind) in [
        (small(), Turn::answer("w".repeat(2000)), ErrorKind::EventTooLarge),
        (
            small(),
            body(200, format!("data: {}", "w".repeat(2000))).stall_after(1),
            ErrorKind::EventTooLarge,
        ),
        (small(), Turn::raw(200, [": ping\n\n"; 1000]), ErrorKind::ResponseTooLarge),
        (small().delivery(Delivery::Complete), long.clone(), ErrorKind::ResponseTooLarge),
        (small().delivery(Delivery::Resume), long.clone(), ErrorKind::ResponseTooLarge),
        (small(), long, ErrorKind::ResponseTooLarge),
        (small(), sse(&[&format!("{{\"a\":{}", "[".repeat(200))]), ErrorKind::TooDeep),
    ] {
        let (reply, sent) = ask(layer, chat(), [turn]).await;
        assert_eq!((reply.unwrap_err().kind(), sent), (kind, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_stream_may_be_longer_than_what_can_be_held() {
    let text = "word ".repeat(2000);
    let (events, error) =
        events_of(call(Model::new().max_held_bytes(1000), chat(), [Turn::answer(&text)]).await.0)
            .await;
    assert!(error.is_none() && text_of(&events) == text);
}

#[tokio::test(start_paused = true)]
async fn a_large_or_slow_error_body_is_handed_over_whole_and_its_message_is_bounded() {
    for pace in [0, 1] {
        let (outcome, _) = call(
            Model::new(),
            chat(),
            [Turn::raw(400, vec!["z".repeat(10_000); 30]).pace(secs(pace))],
        )
        .await;
        assert!(outcome.as_ref().unwrap().error().unwrap().to_string().len() < 1000);
        let (bytes, error) = bytes_of(outcome).await;
        assert!(bytes.len() == 300_000 && error.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn the_parsed_form_of_an_event_counts_against_the_limits() {
    let calls = vec![r#"{"id":1}"#; 9000].join(",");
    let choices: Vec<_> =
        (0..6000).map(|n| format!(r#"{{"index":{n},"delta":{{"content":"x"}}}}"#)).collect();
    for (event, kind) in [
        (
            format!(r#"{{"choices":[{{"delta":{{"tool_calls":[{calls}]}}}}]}}"#),
            ErrorKind::ResponseTooLarge,
        ),
        (format!(r#"{{"choices":[{}]}}"#, choices.join(",")), ErrorKind::ResponseTooLarge),
        (format!(r#"{{"choices":[{}0]}}"#, "0,".repeat(100_000)), ErrorKind::EventTooLarge),
    ] {
        let layer = Model::new().max_event_bytes(600_000).max_held_bytes(100_000);
        let (outcome, provider) = call(layer, chat(), [sse(&[&event])]).await;
        assert_eq!(
            (bytes_of(outcome).await.1.unwrap().kind(), provider.requests().len()),
            (kind, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn complete_delivery_holds_128_000_tokens_in_events_of_350_bytes() {
    let tool = serde_json::json!({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": "1111"}}]});
    for delta in [serde_json::json!({"content": "word"}), tool] {
        let event = |padding: usize| {
            data(&serde_json::json!({"id": "c".repeat(padding), "choices": [{"delta": delta}]}))
        };
        let thousand = bytes::Bytes::from(event(350 - event(0).len()).repeat(1000));
        let chunks = std::iter::repeat_n(thousand, 128).chain(["data: [DONE]\n\n".into()]);
        let (reply, _) = ask(
            Model::new().delivery(Delivery::Complete).max_resamples(0),
            chat(),
            [Turn::raw(200, chunks)],
        )
        .await;
        let reply = reply.unwrap();
        let arguments = reply.tool_calls().first().map_or("", ToolCall::arguments);
        assert_eq!(reply.text().len() + arguments.len(), 4 * 128_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_meter_hears_of_edited_copies_and_held_answers_until_they_are_dropped() {
    const MB: isize = 1_000_000;
    let changes = Notes::new();
    let notes = changes.clone();
    let mut request =
        chat().with_extension(model::MemoryMeter::new(move |change| notes.push(change)));
    request.append_message(Role::User, &"w".repeat(1_000_000)).unwrap();
    let layer = Model::new().delivery(Delivery::Complete).policy(policy::fallback(["other"]));
    let (outcome, _) =
        call(layer, request, [Turn::status(402), Turn::answer("w".repeat(3_000_000))]).await;
    let total = || changes.all().iter().sum::<isize>();
    assert_eq!((changes.all()[0] / MB, total() / MB), (1, 3));
    drop(outcome);
    assert_eq!(total(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_meter_counts_the_clients_read_buffer_only_for_an_answer_in_large_chunks() {
    let event = r#"data: {"choices":[{"delta":{"content":"word "}}]}"#.to_owned() + "\n\n";
    let peak = async |events_in_a_chunk: usize| {
        let changes = Notes::new();
        let notes = changes.clone();
        let request =
            chat().with_extension(model::MemoryMeter::new(move |change| notes.push(change)));
        let chunks = vec![event.repeat(events_in_a_chunk); 2000 / events_in_a_chunk];
        let turn = Turn::raw(200, chunks.into_iter().chain(["data: [DONE]\n\n".into()]));
        drop(call(Model::new().delivery(Delivery::Complete), request, [turn]).await);
        let totals = changes.all().into_iter().scan(0, |total, change| {
            *total += change;
            Some(*total)
        });
        totals.max().unwrap()
    };
    let read_ahead = peak(2000).await - peak(10).await;
    assert!(read_ahead > 3 * 2000 * event.len() as isize, "{read_ahead}");
}
