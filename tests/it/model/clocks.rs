//! The clocks of `ModelRetryLayer`.

use std::{convert::Infallible, future::ready};

use bytes::Bytes;
use futures::{FutureExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, advance, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_retry_hook::stall::{Clock, Stalled};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_silence_has_its_own_limit() {
    let turn = || Turn::answer("Hi there");
    for dialect in [Dialect::Chat, Dialect::Responses, Dialect::Anthropic] {
        for (stream, turn, clock, limit) in [
            (true, Turn::silence(), Clock::FirstResponse, 300),
            (false, Turn::silence(), Clock::FirstResponse, 600),
            (true, turn().stall_after(0), Clock::ThinkingGap, 360),
            (true, turn().stall_after(1), Clock::Gap, 90),
            (true, turn().reasoning("hm hm").stall_after(1), Clock::ThinkingGap, 360),
            (true, turn().reasoning("hm hm").stall_after(3), Clock::Gap, 90),
            (true, turn().tool_call("t", "{}").stall_after(3), Clock::ThinkingGap, 360),
            (true, turn().keep_alives_after(0), Clock::NoOutput, 600),
            (true, turn().keep_alives_after(1), Clock::NoOutput, 600),
        ] {
            let start = Instant::now();
            let error = ask(Model::new().max_retries(0), request(dialect, stream), [turn])
                .await
                .0
                .unwrap_err();
            let stalled: &Stalled = error.downcast_ref().unwrap();
            assert_eq!(
                (stalled.clock(), stalled.limit(), start.elapsed()),
                (clock, secs(limit), secs(limit)),
                "{dialect:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_stall_doubles_the_limits_up_to_four_times_for_that_call_alone() {
    for (turn, expected) in [
        (Turn::silence(), [10, 20, 40, 40]),
        (Turn::answer(TEXT).keep_alives_after(0), [30, 60, 120, 120]),
    ] {
        let layer = Model::new().stall_timeout(secs(10)).no_output_timeout(secs(30)).max_retries(3);
        let model = layer.layer(Provider::new([turn]));
        for _ in 0..2 {
            let error = model.clone().oneshot(chat()).await.unwrap_err();
            assert!(
                error.history().records().map(|record| record.duration().as_secs()).eq(expected)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn long_reasoning_is_not_a_stall() {
    let (reply, sent) =
        ask(Model::new(), chat(), [Turn::answer("Hi").reasoning("hm ".repeat(20)).pace(secs(329))])
            .await;
    assert_eq!((reply.unwrap().text(), sent), ("Hi", 1));
}

#[tokio::test(start_paused = true)]
async fn keep_alives_after_the_finish_end_in_success_ten_seconds_later() {
    let finished = sse(&[r#"{"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}"#]);
    for delivery in [Delivery::FirstOutput, Delivery::Complete] {
        let start = Instant::now();
        let (reply, _) =
            ask(Model::new().delivery(delivery), chat(), [finished.clone().keep_alives_after(1)])
                .await;
        assert_eq!((reply.unwrap().text(), start.elapsed()), ("Hi", secs(10)));
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alives_that_are_always_ready_trip_the_no_output_clock() {
    let pings =
        || stream::repeat_with(|| Ok::<_, Infallible>(Frame::data(Bytes::from(": ping\n\n"))));
    let client = service_fn(move |_| {
        ready(Ok::<_, Infallible>(http::Response::new(StreamBody::new(pings()))))
    });
    let call = tokio::spawn(Model::new().max_retries(0).layer(client).oneshot(chat()));
    for _ in 0..200 {
        advance(secs(7)).await;
    }
    assert_eq!(call.now_or_never().unwrap().unwrap().unwrap_err().kind(), ErrorKind::Stall);
}

#[tokio::test(start_paused = true)]
async fn the_consumers_own_time_counts_on_no_clock() {
    let whole = wire(Dialect::Chat, true, Turn::answer("a b")).await;
    let chunks = str::from_utf8(&whole)
        .unwrap()
        .split_inclusive("\n\n")
        .take(3)
        .flat_map(|event| [event, ":\n", ":\n"]);
    let turn = Turn::raw(200, chunks.chain(["data: [DONE]\n\n"]).map(str::to_owned)).pace(secs(1));
    let mut body = call(Model::new(), chat(), [turn]).await.0.unwrap().into_http().into_body();
    let mut peeked = false;
    while let Some(frame) = body.frame().await {
        frame.unwrap();
        // Once, it also starts to wait and then walks away.
        peeked = peeked || body.frame().now_or_never().is_none();
        sleep(secs(5000)).await;
    }
    assert!(peeked);
}

#[tokio::test(start_paused = true)]
async fn the_call_timeout_covers_the_head_the_stream_and_async_policies() {
    let never = policy::validate_async(|_| std::future::pending::<Result<(), String>>());
    for (layer, turn) in [
        (Model::new(), Turn::silence()),
        (Model::new(), Turn::answer(TEXT).pace(secs(10))),
        (Model::new().delivery(Delivery::Resume), Turn::answer(TEXT).stall_after(2)),
        (Model::new().policy(never.clone()), Turn::answer(TEXT)),
        (Model::new().policy(never).delivery(Delivery::Restart), Turn::answer(TEXT)),
    ] {
        let start = Instant::now();
        let error = ask(layer.call_timeout(secs(45)), chat(), [turn]).await.0.unwrap_err();
        assert_eq!((error.kind(), start.elapsed()), (ErrorKind::CallTimeout, secs(45)));
        assert_eq!(error.history().stop_reason(), Some(StopReason::CallTimeout));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_would_outlast_the_call_timeout_is_not_begun() {
    let (layer, start) = (Model::new().call_timeout(secs(45)), Instant::now());
    let error =
        ask(layer, chat(), [Turn::status(429).header("retry-after", "50")]).await.0.unwrap_err();
    assert_eq!((error.kind(), start.elapsed()), (ErrorKind::RateLimit, secs(0)));
}

const WORD: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";

#[tokio::test(start_paused = true)]
async fn json_that_nobody_knows_is_not_output() {
    let pings = |ping| Turn::raw(200, std::iter::repeat_n(ping, 1000));
    for (turn, kind) in [
        (pings("data: {\"novel\":1}\n\n").pace(secs(1)), ErrorKind::Stall),
        (pings("event: ping\ndata: {\"time\":1}\n\n"), ErrorKind::Cut),
    ] {
        let error = ask(Model::new().max_attempts(1), chat(), [turn]).await.0.unwrap_err();
        assert_eq!(error.kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alives_that_a_slow_reader_always_finds_ready_are_still_no_output() {
    let script = [Turn::raw(200, [WORD].into_iter().chain([": ping\n\n"; 2000]))];
    let mut body = call(Model::new(), chat(), script).await.0.unwrap().into_http().into_body();
    let error = loop {
        tokio::time::sleep(secs(1)).await;
        if let Err(error) = http_body_util::BodyExt::frame(&mut body).await.unwrap() {
            break error;
        }
    };
    assert_eq!(error.kind(), ErrorKind::Stall);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_comes_back_just_after_the_finish_clock_gets_the_end_marker() {
    use http_body_util::BodyExt;
    let finish = "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n";
    let turn = Turn::raw(200, [WORD, finish, ": usage\n\n", "data: [DONE]\n\n"]).pace(secs(1) / 20);
    let mut body = call(Model::new(), chat(), [turn]).await.0.unwrap().into_http().into_body();
    while body.frame().await.unwrap().unwrap().into_data().unwrap() != finish {}
    assert!(futures::poll!(body.frame()).is_pending());
    tokio::time::sleep(secs(5) / 2).await;
    assert!(body.collect().await.unwrap().to_bytes().ends_with(b"[DONE]\n\n"));
}

#[tokio::test(start_paused = true)]
async fn keep_alives_after_the_end_stop_even_without_a_finish_timeout() {
    let script = [Turn::raw(200, [WORD, "data: [DONE]\n\n"]).keep_alives_after(2)];
    let answer = ask(Model::new().finish_timeout(secs(0)), chat(), script);
    assert_eq!(tokio::time::timeout(secs(700), answer).await.unwrap().0.unwrap().text(), "Hi");
}
