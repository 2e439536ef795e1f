//! A healthy call ends as it would without us.

use http_body_util::{BodyExt, Full};
use tokio::time::Instant;
use tower::{Layer, ServiceExt};

use crate::support::*;

/// What a client of the gateway's layer reads, and whether its stream ends cleanly.
async fn forwarded(layer: Model, request: ModelRequest, turn: Turn) -> (String, bool) {
    let service = layer.for_http().with_error_events().layer(Provider::new([turn]));
    let response = service.oneshot(http::Request::from(request).map(Full::new)).await.unwrap();
    let (mut body, mut text) = (response.into_body(), String::new());
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return (text, false) };
        text += &String::from_utf8_lossy(frame.data_ref().unwrap());
    }
    (text, true)
}

#[tokio::test(start_paused = true)]
async fn a_pause_may_be_a_tool_call_if_the_request_offers_tools() {
    let slow = Turn::answer("Wait here").pace(secs(100));
    for dialect in [Dialect::Chat, Dialect::Gemini, Dialect::Ollama] {
        let once = || Model::new().max_retries(0);
        assert!(ask(once(), with_tools(dialect, true, false), [slow.clone()]).await.0.is_ok());
        let error = ask(once(), request(dialect, true), [slow.clone()]).await.0.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Stall);
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_no_model_call_has_no_clock_on_gaps_and_its_events_may_be_idle() {
    for (kind, pause, is_clean) in
        [("text/event-stream", 3600, true), ("audio/wav", 500, true), ("audio/wav", 3600, false)]
    {
        let get = http::Request::get("https://own.example/v1/events").body("").unwrap();
        let turn =
            Turn::raw(200, ["data: 1\n\n"; 3]).header("content-type", kind).pace(secs(pause));
        let (outcome, _) = call(Model::new().max_retries(0), get.into(), [turn]).await;
        assert_eq!(bytes_of(outcome).await.1.is_none(), is_clean, "{kind} {pause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_stops_anywhere_after_its_finish_reason_gets_its_whole_ending() {
    for (dialect, marker) in
        [(Dialect::Anthropic, "event: message_stop"), (Dialect::Chat, "data: [DONE]")]
    {
        let whole =
            String::from_utf8(wire(dialect, true, Turn::answer("Hi")).await.to_vec()).unwrap();
        for cut in whole.find(marker).unwrap() - 2..whole.len() {
            let start = Turn::raw(200, [whole[..cut].to_owned()]);
            for turn in [start.clone().cut_after(1), start.stall_after(1)] {
                for delivery in [Delivery::FirstOutput, Delivery::Complete, Delivery::Resume] {
                    let layer = Model::new().delivery(delivery);
                    let read = forwarded(layer, request(dialect, true), turn.clone()).await;
                    assert_eq!(read, (whole.clone(), true), "{:?}", &whole[cut - 20..cut]);
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_ending_that_is_some_seconds_late_is_waited_for() {
    let turn = Turn::answer("Hi").usage(7, 9).pace(secs(4));
    assert_eq!(
        ask(Model::new(), chat(), [turn]).await.0.unwrap().usage().unwrap().output_tokens(),
        9
    );
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_stays_one_and_any_other_late_failure_gets_an_event() {
    for dialect in DIALECTS {
        let answer = Turn::answer(TEXT);
        let turns =
            [answer.clone().cut_after(3), answer.clone().end_after(3), answer.stall_after(3)];
        for (turn, has_event) in turns.into_iter().zip([false, true, true]) {
            let (text, is_clean) = forwarded(Model::new(), request(dialect, true), turn).await;
            assert_eq!(
                (text.contains("connection lost"), is_clean),
                (has_event, false),
                "{dialect:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alive_is_half_of_a_timeout_that_the_client_states() {
    for (stated, first_byte) in [("20.0", 10), ("600", 15), ("NOT_GIVEN", 15), ("0", 15)] {
        let layer = Model::new().delivery(Delivery::Complete).for_http().with_keep_alive(secs(15));
        let service = layer.layer(Provider::new([Turn::answer(TEXT).pace(secs(5))]));
        let request = http::Request::from(chat().with_header("x-stainless-read-timeout", stated));
        let start = Instant::now();
        service.oneshot(request.map(Full::new)).await.unwrap().frame().await.unwrap().unwrap();
        assert_eq!(start.elapsed(), secs(first_byte));
    }
}
