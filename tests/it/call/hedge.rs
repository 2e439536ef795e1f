//! A second attempt beside a slow one.

use serde_json::json;
use tokio::time::{Instant, timeout};
use tower::{Layer, ServiceExt};

use crate::support::{fleet::*, *};

fn hedging() -> Model {
    Model::new().hedge_after(ms(500))
}

fn outcomes(history: &History) -> Vec<(u32, &str)> {
    history.records().map(|record| (record.number(), record.outcome())).collect()
}

#[tokio::test(start_paused = true)]
async fn the_first_output_wins_in_every_delivery_and_the_history_shows_both() {
    use Delivery::*;
    for (dialect, stream) in forms() {
        for delivery in [FirstOutput, Complete, Restart, Resume] {
            // A head and keep-alives are not output.
            let script = [Turn::answer("Slow").keep_alives_after(0), Turn::answer(TEXT)];
            let start = Instant::now();
            let reply = ask(hedging().delivery(delivery), request(dialect, stream), script)
                .await
                .0
                .unwrap();
            assert_eq!((reply.text(), start.elapsed()), (TEXT, ms(500)));
            assert_eq!(outcomes(reply.history()), [(1, "overtaken"), (2, "ok")]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn output_that_is_held_back_needs_no_hedge() {
    for turn in [Turn::answer(TEXT), Turn::answer(TEXT).reasoning("Let me think it over")] {
        let layer = hedging().delivery(Delivery::Complete);
        assert_eq!(ask(layer, chat(), [turn.pace(ms(400))]).await.1, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_loses_leaves_no_mark_on_the_stream() {
    let script = [Turn::answer(TEXT).delay(ms(600)).pace(ms(10)), Turn::silence()];
    let (outcome, provider) = call(hedging().delivery(Delivery::Restart), chat(), script).await;
    let (events, error) = events_of(outcome).await;
    assert!(error.is_none() && !events.iter().any(|event| matches!(event, Event::Restart { .. })));
    assert_eq!((&*text_of(&events), provider.requests().len()), (TEXT, 2));
}

#[tokio::test(start_paused = true)]
async fn a_failure_leaves_the_other_running_and_policies_see_one_outcome() {
    let late = |turn: Turn| turn.delay(ms(600));
    for (script, expected) in [
        ([late(Turn::status(503)), late(Turn::answer(TEXT))], [(1, "overload"), (2, "ok")]),
        ([late(Turn::answer("")), late(Turn::answer(TEXT))], [(1, "ok"), (2, "ok")]),
        ([late(Turn::answer(TEXT)), Turn::status(401)], [(2, "auth"), (1, "ok")]),
        ([late(Turn::status(400)), late(Turn::status(401))], [(2, "auth"), (1, "invalid_request")]),
    ] {
        let votes = Notes::new();
        let voted = votes.clone();
        let layer = hedging().delivery(Delivery::Complete).retry_if(move |attempt| {
            voted.push(attempt.number());
            false
        });
        let response = call(layer, chat(), script).await.0.unwrap();
        assert_eq!(outcomes(response.history()), expected);
        assert_eq!(votes.all(), [expected[1].0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_goes_to_the_next_target_and_observers_hear_of_it() {
    let notes = Notes::new();
    let noted = notes.clone();
    let layer = hedging().policy(policy::fallback(["backup"])).observe(move |event| {
        if let CallEvent::Hedging { attempt, target, .. } = event {
            noted.push((*attempt, target.starts_with("backup at ")));
        }
    });
    let response = layer.layer(Fleet::with_backup(|_| Turn::silence())).oneshot(chat()).await;
    assert_eq!(
        (response.unwrap().target_name().starts_with("backup at "), notes.all()),
        (true, vec![(1, true)])
    );
}

#[tokio::test(start_paused = true)]
async fn hedges_are_a_tenth_of_calls_and_a_burst() {
    let fleet = Fleet::new(|_| healthy().delay(secs(2)));
    many(&hedging().layer(fleet.clone()), 400, ms(25)).await;
    assert!((440..=450).contains(&fleet.seen().len()), "{}", fleet.seen().len());
}

#[tokio::test(start_paused = true)]
async fn a_silent_target_is_held_and_its_calls_hedge_for_free() {
    let fleet = Fleet::with_backup(|_| Turn::silence());
    let layer = hedging().health(true).policy(policy::fallback(["backup"]));
    let times = many(&layer.layer(fleet.clone()), 1000, ms(10)).await;
    assert!(fleet.at_primary().len() < 75 && times.iter().all(|time| *time < secs(1)), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn no_hedge_goes_into_a_paced_target_or_past_a_limit() {
    let slow = || healthy().delay(secs(2));
    let health = Health::new();
    let refusing =
        Model::new().with_health(health.clone()).layer(Provider::new([Turn::status(429)]));
    let _ = tokio::time::timeout(
        ms(1),
        futures::future::join_all((0..6).map(|_| one(&refusing, chat()))),
    )
    .await;
    assert_eq!(ask(hedging().with_health(health), chat(), [slow()]).await.1, 1);
    assert_eq!(ask(hedging().max_concurrency(1), chat(), [slow()]).await.1, 1);
    assert_eq!(ask(hedging().max_attempts(1), chat(), [slow()]).await.1, 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_work_would_be_done_twice_is_not_hedged() {
    let responses = |fields| with_fields(request(Dialect::Responses, true), fields);
    let upload = ModelRequest::post("https://api.example.com/v1/files", &json!({})).unwrap();
    for (request, requests) in [
        (upload, 1),
        (responses(json!({"conversation": "c"})), 1),
        (responses(json!({"background": true})), 1),
        (responses(json!({"tools": [{"type": "mcp"}]})), 1),
        (responses(json!({"tools": [{"type": "web_search"}]})), 2),
        (with_fields(request(Dialect::Gemini, true), json!({"tools": [{"googleSearch": {}}]})), 2),
        (responses(json!({"tools": [{"type": "function", "name": "f"}]})), 2),
    ] {
        assert_eq!(ask(hedging(), request, [healthy().delay(secs(2))]).await.1, requests);
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_and_a_drop_end_both_attempts() {
    let health = Health::new();
    let layer = hedging().with_health(health.clone()).call_timeout(secs(2));
    let model = layer.layer(Provider::new([Turn::silence()]));
    let error = one(&model, chat()).await.unwrap_err();
    assert_eq!(outcomes(error.history()), [(1, "call_timeout"), (2, "call_timeout")]);
    assert!(timeout(secs(1), one(&model, chat())).await.is_err());
    assert_eq!(health.targets()[0].in_flight, 0);
}
