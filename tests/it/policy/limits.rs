//! How often and how soon a policy retries, when its user has not said.

use std::iter::repeat_n;

use tower::{Layer, ServiceExt};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_ready_made_judge_asks_twice_more_and_a_closure_as_often_as_max_retries_allows() {
    let json = policy::parses_as::<u8>;
    let closure = |layer: Model| layer.retry_if_reply(|reply| reply.text() != "7");
    let bounded = || Model::new().max_retries(4);
    for (layer, requests) in [
        (Model::new().policy(json()), 3),
        (bounded().policy(json()), 3),
        (Model::new().policy(policy::validate(|_| Err("No."))), 3),
        (Model::new().policy(policy::validate_async(async |_| Err("No."))), 3),
        (Model::new().policy(json().times(9)), 10),
        (closure(Model::new()), 51),
        (closure(bounded()), 5),
        (closure(Model::new()).named("mine").max_retries(4), 5),
        (closure(bounded()).times(9), 10),
        (bounded().retry_if(|_| true), 5),
    ] {
        let script = repeat_n(Turn::answer("No."), 50).chain([Turn::answer("7")]);
        assert_eq!(
            ask(layer.clone(), request(Dialect::Chat, false), script).await.1,
            requests,
            "{layer:?}"
        );
    }
}

#[test]
#[should_panic = "`max_attempts`"]
fn times_with_no_policy_before_it_fails_at_once() {
    Model::new().max_retries(3).times(2);
}

#[tokio::test(start_paused = true)]
async fn of_a_named_wait_and_a_backoff_the_longer_holds() {
    let layer = RetryHookLayer::<(), (), ()>::new()
        .decide(|_| Retry::because("busy").after(secs(3)).into())
        .with_backoff(Backoff::exponential(secs(1)))
        .times(4);
    let service = Script::new([Err(())]);
    layer.layer(service.clone()).oneshot(()).await.unwrap_err();
    assert_eq!(service.waits(), [3, 3, 4, 8]);
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_fails_ends_the_call_with_its_error() {
    let layer = Model::new().policy(policy::fallback(["other"])).decide(|a| match a.failure() {
        Some(_) => Retry::because("down").edit(|r: &mut ModelRequest| r.set_model("large")).into(),
        None => Verdict::Pass,
    });
    let script = [Turn::status(400), Turn::answer(TEXT)];
    assert_eq!(
        models(&call(layer.clone(), chat(), script.clone()).await.1),
        ["test-model", "large"]
    );

    let signed = chat().with_header("authorization", "AWS4-HMAC-SHA256 Credential=a");
    let (reply, sent) = ask(layer, signed, script).await;
    let error = reply.unwrap_err();
    assert_eq!((error.history().stop_reason(), sent), (Some(StopReason::EditFailed), 1));
    assert!(error.downcast_ref::<EditError>().is_some() && error.message().contains("signature"));

    let plain = RetryHookLayer::<u8, u8, String>::new()
        .decide(|_| Retry::because("odd").edit(|_: &mut u8| Err("no other number")).into())
        .fail_with(|_, reason| reason.into());
    assert_eq!(plain.layer(Script::new([Ok(1)])).oneshot(1).await, Err("no other number".into()));
}
