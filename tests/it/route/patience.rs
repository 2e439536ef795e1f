//! The setting `patience`.

use http_body_util::BodyExt;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};

use crate::support::{fleet::*, *};

fn patient() -> Model {
    Model::new().patience(secs(600))
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_an_outage_that_the_retries_do_not() {
    for health in [false, true] {
        let fleet =
            || Fleet::new(|seen| if seen.at < secs(400) { Turn::status(503) } else { healthy() });
        assert!(one(&Model::new().health(health).layer(fleet()), chat()).await.is_err());
        let start = Instant::now();
        one(&patient().health(health).layer(fleet()), chat()).await.unwrap();
        assert!(start.elapsed() < secs(465));
    }
}

#[tokio::test(start_paused = true)]
async fn it_ends_with_its_time_and_says_so() {
    for (limit, fallbacks) in [(50, vec![]), (600, vec![]), (600, vec!["backup"])] {
        let layer = Model::new().patience(secs(limit)).policy(policy::fallback(fallbacks));
        let start = Instant::now();
        let error = ask(layer, chat(), [Turn::status(503)]).await.0.unwrap_err();
        assert!((limit..limit + 17).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
        assert!(error.to_string().ends_with("the `patience` is spent"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_falls_back_as_soon_as_without_it_and_then_goes_round_again() {
    for at_backup in [Turn::status(503), Turn::error(429, "insufficient_quota", "No credit.")] {
        let fleet = Fleet::new(move |seen| match (&*seen.model, seen.at < secs(200)) {
            ("backup", _) => at_backup.clone(),
            (_, true) => Turn::status(503),
            (_, false) => healthy(),
        });
        let model = patient().policy(policy::fallback(["backup"])).layer(fleet.clone());
        one(&model, chat()).await.unwrap();
        assert!(fleet.seen().iter().find(|seen| seen.model == "backup").unwrap().at <= secs(10));
    }
}

#[tokio::test(start_paused = true)]
async fn it_sits_out_a_wait_beyond_max_wait_but_not_beyond_itself() {
    for (wait, requests) in [("300", 2), ("900", 1)] {
        let script = [Turn::status(429).header("retry-after", wait), Turn::answer(TEXT)];
        let start = Instant::now();
        assert_eq!(ask(patient(), chat(), script).await.1, requests);
        assert_eq!(start.elapsed() >= secs(300), requests == 2);
    }
}

#[tokio::test(start_paused = true)]
async fn it_retries_nothing_that_will_not_pass_or_that_a_policy_or_a_limit_stops() {
    for turn in [Turn::error(429, "insufficient_quota", "No credit."), Turn::status(400)] {
        assert_eq!(ask(patient(), chat(), [turn]).await.1, 1);
    }
    assert_eq!(ask(patient(), chat(), [Turn::answer("")]).await.1, 3);
    assert_eq!(ask(patient().max_attempts(9), chat(), [Turn::status(503)]).await.1, 9);
    let vetoed = patient().decide(|_| Verdict::Stop);
    assert_eq!(ask(vetoed, chat(), [Turn::status(503)]).await.1, 1);
}

#[tokio::test(start_paused = true)]
async fn it_is_only_for_failures_that_cost_nothing() {
    let billed = [Turn::answer(TEXT).cut_after(2), Turn::silence()];
    for turn in billed.into_iter().chain([409, 501].map(Turn::status)) {
        let layer = patient().delivery(Delivery::Complete).stall_timeout(secs(1));
        assert!(ask(layer, chat(), [turn]).await.1 <= 6);
    }
    let listing = http::Request::get("https://own.example/v1/models").body("").unwrap();
    assert_eq!(ask(patient(), listing.into(), [Turn::status(503)]).await.1, 6);
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_use_up_the_retries_of_a_cut() {
    let script = std::iter::repeat_n(Turn::status(503), 8).chain([Turn::answer(TEXT).cut_after(2)]);
    assert_eq!(ask(patient().delivery(Delivery::Complete), chat(), script).await.1, 8 + 6);
}

#[tokio::test(start_paused = true)]
async fn its_rounds_are_at_most_fifteen_seconds_apart() {
    let fleet = Fleet::new(|_| Turn::status(429));
    one(&patient().layer(fleet.clone()), chat()).await.unwrap_err();
    assert!(fleet.at_primary()[5..].windows(2).all(|pair| pair[1] - pair[0] <= secs(15)));
}

/// How long the call lasted, and why it gave up.
async fn end_of(layer: Model, request: ModelRequest, turn: Turn) -> (u64, StopReason) {
    let start = Instant::now();
    let error = ask(layer, request, [turn]).await.0.unwrap_err();
    (start.elapsed().as_secs(), error.history().stop_reason().unwrap())
}

fn from_an_sdk(timeout: &str, retries: &str) -> ModelRequest {
    chat()
        .with_header("x-stainless-read-timeout", timeout)
        .with_header("x-stainless-retry-count", retries)
}

#[tokio::test(start_paused = true)]
async fn a_500_gets_a_fifth_of_it() {
    assert_eq!(end_of(patient(), chat(), Turn::status(500)).await, (120, StopReason::Patience));
}

#[tokio::test(start_paused = true)]
async fn its_rounds_are_no_flood_whatever_the_backoff() {
    let layer = Model::new().patience(secs(60)).backoff(secs(0)).max_backoff(secs(0));
    assert!((60..70).contains(&ask(layer, chat(), [Turn::status(503)]).await.1));
}

#[tokio::test(start_paused = true)]
async fn a_clients_own_retry_has_what_its_earlier_tries_have_left_of_it() {
    let down = || Turn::status(503);
    assert_eq!(
        end_of(patient(), from_an_sdk("250", "1"), down()).await,
        (225, StopReason::ClientTimeout)
    );
    assert_eq!(
        end_of(patient(), from_an_sdk("250", "2"), down()).await,
        (100, StopReason::Patience)
    );
    assert_eq!(ask(patient(), from_an_sdk("600", "1"), [down()]).await.1, 2);
}

#[tokio::test(start_paused = true)]
async fn no_wait_passes_the_clients_timeout_unless_it_has_had_a_head() {
    let later = || Turn::status(429).header("retry-after", "40");
    let layers: [fn() -> Model; 3] = [Model::new, patient, || patient().health(true)];
    for layer in layers {
        assert_eq!(end_of(layer(), from_an_sdk("10", "0"), later()).await.0, 0);
        assert!(end_of(layer(), from_an_sdk("10", "0"), Turn::status(503)).await.0 < 10);

        let moved = layer().fallback_after(secs(100)).policy(policy::fallback(["backup"]));
        let (_, provider) = call(moved, from_an_sdk("10", "0"), [later(), healthy()]).await;
        assert_eq!(models(&provider), ["test-model", "backup"]);

        let provider = Provider::new([Turn::answer(TEXT).end_after(0), later(), healthy()]);
        let request = http::Request::from(from_an_sdk("10", "0")).map(http_body_util::Full::new);
        let response =
            layer().keep_alive(secs(15)).for_http().layer(provider).oneshot(request).await;
        assert!(response.unwrap().into_body().collect().await.is_ok());
    }
}
