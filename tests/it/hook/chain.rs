//! The chain's rules, over a service with its own types.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;
use tower::{Layer, ServiceExt, retry::budget::TpsBudget, service_fn};

use crate::support::*;

type Word = &'static str;
type Hook = RetryHookLayer<String, Word, Word>;

async fn run<const N: usize>(
    layer: Hook,
    results: [Result<Word, Word>; N],
) -> (Result<Word, Word>, Script<String, Word, Word>) {
    let script = Script::new(results);
    (layer.layer(script.clone()).oneshot("prompt".into()).await, script)
}

fn on_error() -> Hook {
    Hook::new().retry_if(|a| a.error().is_some())
}

#[tokio::test(start_paused = true)]
async fn a_short_answer_is_rejected_and_a_long_one_accepted() {
    let layer = Hook::new().retry_if(|a| a.response().is_some_and(|text| text.len() < 10));
    let (result, script) = run(layer, [Ok("short"), Ok("long enough now")]).await;
    assert_eq!((result, script.waits()), (Ok("long enough now"), vec![0]));
}

#[tokio::test(start_paused = true)]
async fn there_is_one_call_when_no_policy_asks() {
    let (result, script) = run(Hook::new().retry_if(|_| false), [Err("down"), Ok("up")]).await;
    assert_eq!((result, script.requests().len()), (Err("down"), 1));
}

#[tokio::test(start_paused = true)]
async fn the_last_error_comes_back_when_the_count_is_spent() {
    let (result, script) = run(on_error().times(2), [Err("1"), Err("2"), Err("3"), Ok("4")]).await;
    assert_eq!((result, script.requests().len()), (Err("3"), 3));
}

#[tokio::test(start_paused = true)]
async fn all_policies_run_and_the_last_registered_runs_first() {
    let order = Notes::new();
    let layer = ["first", "second", "third"].into_iter().fold(Hook::new(), |layer, name| {
        let order = order.clone();
        layer.decide(move |_| {
            order.push(name);
            Verdict::Stop
        })
    });
    run(layer, [Ok("fine")]).await.0.unwrap();
    assert_eq!(order.all(), ["third", "second", "first"]);
}

#[tokio::test(start_paused = true)]
async fn the_first_registered_can_veto_a_retry_and_force_one() {
    let veto = Hook::new().decide(|_| Verdict::Stop).retry_if(|_| true);
    assert_eq!(run(veto, [Ok("1"), Ok("2")]).await.0, Ok("1"));
    let force = Hook::new().retry_if(|a| a.number() == 1).decide(|_| Verdict::Stop);
    assert_eq!(run(force, [Ok("1"), Ok("2")]).await.0, Ok("2"));
}

fn with_throttling(layer: Hook) -> Hook {
    let backoff = Backoff::exponential(secs(4)).up_to(secs(240));
    layer.retry_if(|a| a.error() == Some(&"throttled")).with_backoff(backoff).times(5)
}

#[tokio::test(start_paused = true)]
async fn a_custom_policy_works_beside_throttling_backoff() {
    let layer = with_throttling(Hook::new().retry_if(|a| a.error() == Some(&"mine")));
    let (result, script) =
        run(layer, [Err("mine"), Err("throttled"), Err("throttled"), Ok("done")]).await;
    assert_eq!((result, script.waits()), (Ok("done"), vec![0, 4, 8]));
}

#[tokio::test(start_paused = true)]
async fn the_throttling_preset_doubles_from_four_seconds_and_does_not_wait_after_the_last_failure()
{
    let start = Instant::now();
    let (outcome, _) = call(
        Model::new().without_defaults().policy(policy::throttled()),
        chat(),
        [Turn::status(429)],
    )
    .await;
    let response = outcome.unwrap();
    let waits: Vec<_> = response.history().records().map(Record::wait).collect();
    assert_eq!(
        waits,
        [Some(4), Some(8), Some(16), Some(32), Some(64), None].map(|wait| wait.map(secs))
    );
    assert_eq!(start.elapsed(), secs(124));

    let (_, script) = run(with_throttling(Hook::new()).times(8), [Err("throttled")]).await;
    assert_eq!(script.waits(), [4, 8, 16, 32, 64, 128, 240, 240]);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_retries_keep_a_bounded_history_and_let_other_tasks_run() {
    let turns = Arc::new(AtomicU32::new(0));
    let counter = turns.clone();
    tokio::spawn(async move {
        loop {
            counter.fetch_add(1, Relaxed);
            tokio::task::yield_now().await;
        }
    });
    let layer = RetryHookLayer::<(), u32, ()>::new().retry_if(|a| {
        assert!(a.history().records().len() <= 32 && a.history().attempts() == a.retries());
        a.retries() < 100_000
    });
    let calls = AtomicU32::new(0);
    let service = service_fn(|()| ready(Ok(calls.fetch_add(1, Relaxed))));
    layer.layer(service).oneshot(()).await.unwrap();
    assert_eq!(calls.into_inner(), 100_001);
    assert!(turns.load(Relaxed) > 1000);
}

#[tokio::test(start_paused = true)]
async fn a_floor_holds_under_a_bare_predicate() {
    let (_, script) = run(
        on_error().policy(Backoff::exponential(secs(1))),
        [Err("a"), Err("b"), Err("c"), Ok("d")],
    )
    .await;
    assert_eq!(script.waits(), [1, 2, 4]);
}

#[tokio::test(start_paused = true)]
async fn an_async_policy_is_awaited_and_can_be_tuned() {
    let layer = Hook::new()
        .decide_async(|a| {
            let failed = a.error().is_some();
            async move {
                tokio::time::sleep(secs(2)).await;
                if failed { Retry::because("judged").into() } else { Verdict::Pass }
            }
        })
        .with_backoff(Backoff::constant(secs(5)))
        .times(1);
    let (result, script) = run(layer, [Err("1"), Err("2"), Ok("3")]).await;
    assert_eq!((result, script.waits()), (Err("2"), vec![7]));
}

#[tokio::test(start_paused = true)]
async fn state_belongs_to_one_policy_and_one_call() {
    let count = |a: &Attempt<'_, String, Word, Word>| {
        a.with_state(|seen: &mut u32| {
            a.with_state(|other: &mut String| other.push('x'));
            *seen += 1;
            *seen < 3
        })
    };
    let script = Script::new([Ok("same")]);
    let service = Hook::new().retry_if(count).retry_if(count).layer(script.clone());
    let calls = [service.clone().oneshot("a".into()), service.oneshot("b".into())];
    futures::future::try_join_all(calls).await.unwrap();
    assert_eq!(script.requests(), ["a", "b", "a", "b", "a", "b"]);
}

async fn stop_of(layer: Hook) -> (Option<StopReason>, usize) {
    let stops = Notes::new();
    let notes = stops.clone();
    let layer = layer.observe(move |event| {
        if let CallEvent::GaveUp { reason, .. } = event {
            notes.push(*reason);
        }
    });
    let (_, script) = run(layer, [Err("down")]).await;
    (stops.all().pop(), script.requests().len())
}

#[tokio::test(start_paused = true)]
async fn limits_apply_in_order_wherever_they_are_written() {
    let slow = |layer: Hook| layer.retry_if(|_| true).with_backoff(Backoff::constant(secs(10)));
    let empty = || Arc::new(TpsBudget::new(secs(10), 0, 0.0));
    let all = slow(Hook::new().budget(empty()).retry_for(secs(1)));
    assert_eq!(
        stop_of(all.clone().max_wait(secs(9)).max_attempts(1)).await,
        (Some(StopReason::MaxAttempts), 1)
    );
    assert_eq!(stop_of(all.clone().max_wait(secs(9))).await, (Some(StopReason::MaxWait), 1));
    assert_eq!(stop_of(all).await, (Some(StopReason::RetryFor), 1));
    assert_eq!(stop_of(slow(Hook::new().budget(empty()))).await, (Some(StopReason::Budget), 1));
    assert_eq!(
        stop_of(slow(Hook::new().retry_for(secs(35)))).await,
        (Some(StopReason::RetryFor), 4)
    );
}

#[test]
fn jitter_takes_at_most_half() {
    let backoff = Backoff::constant(secs(10)).with_jitter();
    let waits = |backoff: Backoff| (0..200).map(|n| backoff.delay(n)).collect::<Vec<_>>();
    assert!(waits(backoff).iter().all(|wait| (secs(5)..=secs(10)).contains(wait)));
    assert_ne!(waits(backoff), waits(backoff));
}

#[tokio::test(start_paused = true)]
async fn extreme_backoffs_do_not_overflow() {
    for first in [Duration::ZERO, Duration::from_nanos(1), secs(1), Duration::MAX] {
        let backoff = Backoff::exponential(first).up_to(Duration::MAX);
        let expected = if first.is_zero() { first } else { Duration::MAX };
        assert_eq!(backoff.delay(u32::MAX), expected);
        assert!(backoff.with_jitter().delay(u32::MAX) >= expected / 2);
    }
    let forever = run(on_error().with_backoff(Backoff::constant(Duration::MAX)), [Err("down")]);
    assert!(tokio::time::timeout(secs(86_400), forever).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_still_objected_to_becomes_the_users_error_if_they_ask() {
    let layer =
        RetryHookLayer::<(), u32, String>::new().retry_if(|a| a.response() != Some(&1)).times(1);
    let strict = layer.clone().fail_with(|response, reason| format!("{response}: {reason}"));
    for (script, plain, failed) in [
        ([Ok(0), Ok(2)], Ok(2), Err("2: the response was not accepted".to_owned())),
        ([Ok(0), Ok(1)], Ok(1), Ok(1)),
        ([Ok(0), Err("down".to_owned())], Err("down".to_owned()), Err("down".to_owned())),
    ] {
        assert_eq!(layer.layer(Script::new(script.clone())).oneshot(()).await, plain);
        assert_eq!(strict.layer(Script::new(script)).oneshot(()).await, failed);
    }
}

#[test]
fn a_glob_import_leaves_a_users_own_times_alone() {
    struct Bell;
    impl Bell {
        fn times(&self, count: usize) -> String {
            "ding".repeat(count)
        }
    }
    assert_eq!(Bell.times(2), "dingding");
}
