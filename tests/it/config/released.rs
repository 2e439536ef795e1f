//! What programs and files written for a release rely on, beyond the API's signatures.

use std::{future::ready, time::Duration};

use http_body_util::Full;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::*;

#[test]
fn the_example_file_of_0_1_0_opens_whole() {
    let file: Config = toml::from_str(include_str!("../fixtures/retry-0.1.0.toml")).unwrap();
    let top = Config::new().max_retries(4).backoff(Duration::from_millis(500)).max_wait(secs(120));
    let assistant =
        top.clone().stall_timeout(secs(30)).call_timeout(secs(300)).delivery(Delivery::Resume);
    let mut researcher = top.max_retries(20).max_wait(secs(900)).delivery(Delivery::Complete);
    researcher.set("fallbacks", "backup-model").unwrap();
    assert_eq!(file.for_agent("assistant").unwrap(), assistant);
    assert_eq!(file.for_agent("researcher").unwrap(), researcher);
}

#[tokio::test(start_paused = true)]
async fn the_first_attempt_is_sent_inside_call() {
    let script = Script::<(), (), ()>::new([Ok(())]);
    let mut hook = RetryHookLayer::new().layer(script.clone());
    let _unpolled = hook.ready().await.unwrap().call(());
    assert_eq!(script.requests().len(), 1);

    let calls = Notes::new();
    let notes = calls.clone();
    let client = service_fn(move |_| {
        notes.push(());
        ready(Ok::<_, std::io::Error>(http::Response::new(Full::<bytes::Bytes>::default())))
    });
    let mut model = Model::new().layer(client);
    let _unpolled = model.ready().await.unwrap().call(chat());
    assert_eq!(calls.all().len(), 1);
}

fn observer(log: &Notes<String>) -> impl Fn(&CallEvent<'_>) + Send + Sync + use<> {
    let log = log.clone();
    move |event| {
        log.push(match event {
            CallEvent::AttemptStarted { attempt, .. } => format!("start {attempt}"),
            CallEvent::Receiving { attempt, .. } => format!("receiving {attempt}"),
            CallEvent::RetryScheduled { attempt, .. } => format!("retry {attempt}"),
            CallEvent::GaveUp { history, .. } => format!("gave up {}", history.attempts()),
            CallEvent::Finished { history, .. } => format!("finished {}", history.attempts()),
            other => format!("{other:?}"),
        });
    }
}

#[tokio::test(start_paused = true)]
async fn the_hooks_observers_hear_each_step_in_order() {
    let log = Notes::new();
    let layer = RetryHookLayer::new().retry_if(|_| true).times(1).observe(observer(&log));
    layer.layer(Script::new([Err(()), Ok(())])).oneshot(()).await.unwrap();
    assert_eq!(
        log.all().join(", "),
        "start 1, retry 1, start 2, receiving 2, gave up 2, finished 2"
    );
}

#[tokio::test(start_paused = true)]
async fn a_model_calls_observers_hear_each_step_in_order_in_every_delivery() {
    let before = "start 1, retry 1, start 2, receiving 2";
    let recovered = "retry 2, start 3, receiving 3, finished 3";
    for (delivery, after) in [
        (Delivery::FirstOutput, "gave up 2, finished 2"),
        (Delivery::Complete, recovered),
        (Delivery::Restart, recovered),
        (Delivery::Resume, recovered),
    ] {
        let log = Notes::new();
        let layer = Model::new().delivery(delivery).observe(observer(&log));
        let script = [Turn::status(503), Turn::answer(TEXT).cut_after(5), Turn::answer(TEXT)];
        events_of(call(layer, chat(), script).await.0).await;
        assert_eq!(log.all().join(", "), format!("{before}, {after}"), "{delivery:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn observers_hear_nothing_more_of_a_call_that_is_dropped() {
    let log = Notes::new();
    drop(call(Model::new().observe(observer(&log)), chat(), [Turn::answer(TEXT)]).await);
    assert_eq!(log.all(), ["start 1", "receiving 1"]);
}

#[tokio::test(start_paused = true)]
async fn policies_see_the_callers_request_and_the_name_of_the_fallback() {
    let models = Notes::new();
    let notes = models.clone();
    let layer = Model::new().policy(policy::fallback(["b"])).retry_if(move |a| {
        notes.push(format!("{} as {}", a.request().model().unwrap(), &a.target_name()[..1]));
        false
    });
    let script = [Turn::status(402), Turn::answer(TEXT)];
    ask(layer, request(Dialect::Chat, false), script).await.0.unwrap();
    assert_eq!(models.all(), ["test-model as t", "test-model as b"]);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_works_in_a_stack_built_by_hand() {
    let provider = Provider::new([Turn::status(402), Turn::status(402), Turn::answer(TEXT)]);
    let stack = tower::ServiceBuilder::new()
        .layer(RetryHookLayer::for_models().policy(policy::fallback(["b", "c"])))
        .layer(TransportLayer::new())
        .service(provider);
    assert!(stack.oneshot(chat()).await.unwrap().target_name().starts_with("c at "));
}
