//! Observers and the status.

use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};

use crate::support::*;

fn observed(layer: Model) -> (Model, Notes<String>) {
    let (notes, start) = (Notes::new(), Instant::now());
    let log = notes.clone();
    let layer = layer.observe(move |event| {
        let what = match event {
            CallEvent::AttemptStarted { attempt, .. } => format!("start {attempt}"),
            CallEvent::Receiving { attempt, .. } => format!("receiving {attempt}"),
            CallEvent::RetryScheduled { policy, reason, delay, .. } => {
                format!("{policy} in {delay:?}: {reason}")
            }
            CallEvent::GaveUp { reason, .. } => format!("gave up: {reason:?}"),
            CallEvent::Finished { history, .. } => format!("finished {}", history.attempts()),
            _ => unreachable!(),
        };
        log.push(format!("{}s {what}", start.elapsed().as_secs()));
    });
    (layer, notes)
}

#[tokio::test(start_paused = true)]
async fn observers_hear_of_a_retry_before_its_wait_and_of_the_finish_after_the_stream() {
    let (layer, notes) = observed(Model::new().policy(policy::throttled()));
    let script =
        [Turn::error(429, "slow_down", "Slow\ndown"), Turn::answer("one two").pace(secs(1))];
    ask(layer, chat(), script).await.0.unwrap();
    let retry = r"0s throttled in 4s: rate limit (HTTP 429): Slow\ndown";
    assert_eq!(
        notes.all(),
        ["0s start 1", retry, "4s start 2", "5s receiving 2", "6s receiving 2", "6s finished 2"]
    );
}

#[tokio::test(start_paused = true)]
async fn observers_hear_of_a_failure_after_release() {
    let (layer, notes) = observed(Model::new());
    events_of(call(layer, chat(), [Turn::answer(TEXT).cut_after(2)]).await.0).await.1.unwrap();
    assert_eq!(
        notes.all(),
        ["0s start 1", "0s receiving 1", "0s gave up: Delivered", "0s finished 1"]
    );
}

#[tokio::test(start_paused = true)]
async fn receiving_lingers_a_second_and_a_half_after_the_last_output_even_if_it_is_held() {
    let (mut status, start) = (StatusWatch::new(), Instant::now());
    let layer = Model::new().delivery(Delivery::Complete).observe(status.observer());
    tokio::spawn(ask(layer, chat(), [Turn::answer("one two three").pace(secs(1))]));
    assert_eq!((status.changed().await, start.elapsed()), (Status::Receiving, secs(1)));
    assert_eq!(
        (status.changed().await, start.elapsed()),
        (Status::Idle, Duration::from_millis(4500))
    );
}

#[tokio::test(start_paused = true)]
async fn retrying_lingers_eight_seconds() {
    let (mut status, start) = (StatusWatch::new(), Instant::now());
    let layer =
        RetryHookLayer::<(), (), ()>::new().retry_if(|_| true).times(1).observe(status.observer());
    layer.layer(Script::new([Err(())])).oneshot(()).await.unwrap_err();
    assert_eq!(status.changed().await.to_string(), "🔁 retrying: the attempt failed");
    sleep(secs(7)).await;
    assert!(matches!(status.get(), Status::Retrying { attempt: 1, .. }));
    assert_eq!((status.changed().await, start.elapsed()), (Status::Idle, secs(8)));
}

#[tokio::test(start_paused = true)]
async fn the_bill_includes_discarded_attempts_and_the_live_one() {
    let script = [
        Turn::status(503),
        Turn::answer("").usage(10, 1).delay(secs(2)),
        Turn::answer(TEXT).usage(10, 20),
    ];
    let mut events = call(Model::new(), chat(), script).await.0.unwrap().into_events();
    events.by_ref().count().await;
    let history = events.history();
    let rows: Vec<_> = history
        .records()
        .map(|r| (r.outcome(), r.policy(), r.duration(), r.usage().map(|u| u.total_tokens())))
        .collect();
    assert_eq!(
        rows,
        [
            ("overload", Some("transient"), secs(0), None),
            ("ok", Some("bad_sample"), secs(2), Some(11)),
            ("ok", None, secs(0), Some(30)),
        ]
    );
    assert_eq!(
        (history.usage().input_tokens(), history.usage().output_tokens(), history.stop_reason()),
        (20, 21, None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_reply_has_the_bill_of_every_attempt_live_or_not() {
    for stream in [true, false] {
        let script = [Turn::answer("").usage(100, 50), Turn::answer(TEXT)];
        let reply = ask(Model::new(), request(Dialect::Chat, stream), script).await.0.unwrap();
        assert_eq!((reply.history().attempts(), reply.history().usage().total_tokens()), (2, 158));
    }
}
