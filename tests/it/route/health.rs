//! Holds, which steer calls, and key pools.

use std::sync::{
    Arc,
    atomic::{AtomicI32, AtomicU32, Ordering::Relaxed},
};

use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_retry_hook::policy::Target;

use crate::support::{fleet::*, *};

fn with_backup(health: &Health) -> Model {
    Model::new().with_health(health.clone()).policy(policy::fallback(["backup"]))
}

fn held(health: &Health) -> Vec<&'static str> {
    health.targets().iter().filter_map(|target| target.hold).collect()
}

fn pool(keys: &[&str]) -> Model {
    let key = |key: &&str| Target::original().bearer_auth(key).unwrap();
    Model::new().health(true).policy(policy::fallback(keys.iter().map(key).collect::<Vec<_>>()))
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_a_few_requests_whichever_way_the_target_fails() {
    let answer = || Turn::answer("Hello there");
    for down in
        [Turn::status(503), Turn::reset(), answer().overload_after(0), answer().cut_after(1)]
    {
        let fleet = Fleet::with_backup(move |_| down.clone());
        let times = many(&with_backup(&Health::new()).layer(fleet.clone()), 150, ms(66)).await;
        assert!(fleet.at_primary().len() <= 12, "{:?}", fleet.at_primary());
        // The first calls were backing off, and left as soon as the hold began.
        assert!(times.iter().all(|time| *time < ms(500)), "{times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn health_is_off_unless_asked_for() {
    let fleet = Fleet::with_backup(|_| Turn::status(503));
    many(&Model::new().policy(policy::fallback(["backup"])).layer(fleet.clone()), 20, ms(66)).await;
    assert!(fleet.at_primary().len() >= 20 * 4);
}

#[tokio::test(start_paused = true)]
async fn layers_share_a_health_and_a_file_can_turn_it_on() {
    let (health, fleet) = (Health::new(), Fleet::with_backup(|_| Turn::status(503)));
    many(&with_backup(&health).layer(fleet.clone()), 5, ms(1)).await;
    let config = toml::from_str("fallbacks = ['backup']").unwrap();
    let other = Model::new().with_health(health).config(&config).unwrap().layer(fleet.clone());
    many(&other, 5, ms(1)).await;
    assert_eq!(fleet.at_primary().len(), 5);

    let config = toml::from_str("health = true\nfallbacks = ['backup']").unwrap();
    many(&Model::new().config(&config).unwrap().layer(fleet.clone()), 20, ms(1)).await;
    assert_eq!(fleet.at_primary().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_sent_again_counts_under_its_current_key_and_in_each_health() {
    let [first, second] = [Health::new(), Health::new()];
    let send = async |health: &Health, request: &ModelRequest| {
        let layer = Model::new().with_health(health.clone());
        ask(layer, request.clone(), [Turn::answer("Hello")]).await.0.unwrap();
    };
    let request = chat().bearer_auth("one");
    send(&first, &request).await;
    send(&second, &request).await;
    send(&second, &chat().bearer_auth("one")).await;
    assert_eq!(second.targets().len(), 1);

    send(&first, &request.bearer_auth("two")).await;
    assert_eq!(first.targets().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn one_call_alone_holds_nothing_however_often_it_fails() {
    let health = Health::new();
    let layer = Model::new().with_health(health.clone()).max_retries(30);
    assert_eq!(ask(layer, chat(), [Turn::status(500)]).await.1, 31);
    assert!(held(&health).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_target_is_held_when_most_attempts_fail_and_not_for_a_few() {
    for (pattern, is_held) in [("xxx.", true), ("x...", false)] {
        let (health, count) = (Health::new(), AtomicU32::new(0));
        let fleet = Fleet::new(move |_| {
            match pattern.as_bytes()[count.fetch_add(1, Relaxed) as usize % 4] {
                b'x' => Turn::status(500),
                _ => Turn::answer("Hello"),
            }
        });
        let model = Model::new().with_health(health.clone()).max_retries(0).layer(fleet);
        for _ in 0..10 {
            let _ = one(&model, chat()).await;
        }
        assert_eq!(!held(&health).is_empty(), is_held);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_of_the_request_or_the_caller_holds_nothing() {
    let too_large = "Request too large for m on tokens per min (TPM): Limit 100, Requested 900.";
    for turn in [
        Turn::status(400),
        Turn::status(401),
        Turn::error(400, "context_length_exceeded", "Too long."),
        Turn::error(400, "content_filter", "No."),
        Turn::error(429, "rate_limit_exceeded", too_large),
        Turn::silence(),
    ] {
        let health = Health::new();
        let model = Model::new()
            .with_health(health.clone())
            .call_timeout(secs(5))
            .layer(Provider::new([turn]));
        for limit in [secs(1), secs(9)].repeat(10) {
            assert!(!matches!(timeout(limit, one(&model, chat())).await, Ok(Ok(_))));
        }
        let [target] = &health.targets()[..] else { panic!("{health:?}") };
        assert_eq!((target.hold, target.pace, target.in_flight), (None, None, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn holds_double_and_one_call_probes_after_each() {
    let fleet = Fleet::with_backup(|_| Turn::status(503).delay(ms(50)));
    many(&with_backup(&Health::new()).max_backoff(secs(8)).layer(fleet.clone()), 4000, ms(10))
        .await;
    // Ten were in flight when the hold began. They did not lengthen it.
    let probes = &fleet.at_primary()[9..];
    let gaps = probes.windows(2).map(|pair| pair[1] - pair[0]).filter(|gap| *gap > ms(10));
    let gaps: Vec<_> = gaps.collect();
    assert!(gaps.len() >= 6 && probes.len() <= gaps.len() + 2, "{probes:?}");
    for (gap, longest) in gaps.iter().zip([1, 2, 4, 8, 8, 8].map(secs)) {
        assert!(*gap >= longest / 2 && *gap <= longest + ms(70), "{gaps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_from_before_a_hold_does_not_lift_it() {
    let health = Health::new();
    let slow = |seen: &Seen| if seen.user == "0" { healthy() } else { Turn::status(503) };
    many(&with_backup(&health).layer(Fleet::with_backup(slow)), 6, ms(1)).await;
    let target = health.targets().pop().unwrap();
    assert!(target.name.starts_with("test-model at ") && target.held_for > ms(300), "{target:?}");
}

#[tokio::test(start_paused = true)]
async fn a_probe_gives_up_its_place_when_dropped_and_when_silent() {
    for (dropped_after, next_probe) in [(ms(500), ms(500)), (secs(99), secs(10))] {
        let fleet = Fleet::with_backup(|seen| match &*seen.user {
            "probe" => Turn::silence(),
            _ => Turn::status(503),
        });
        let model = with_backup(&Health::new()).layer(fleet.clone());
        many(&model, 5, ms(1)).await;
        sleep(secs(1)).await;
        let probe = timeout(dropped_after, one(&model, chat().with_header("x-user", "probe")));
        let _ = tokio::join!(biased; probe, many(&model, 150, ms(100)));
        let gap = fleet.at_primary()[6] - fleet.at_primary()[5];
        assert!(gap >= next_probe && gap <= next_probe + ms(100), "{gap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_wait_out_a_hold_gets_the_providers_own_answer() {
    let spent = Turn::error(429, "insufficient_quota", "No credit.");
    let (health, provider) = (Health::new(), Provider::new([spent.clone(), spent, healthy()]));
    let (model, start) = (Model::new().with_health(health.clone()).layer(provider), Instant::now());
    for _ in 0..2 {
        assert_eq!(one(&model, chat()).await.unwrap_err().message(), "No credit.");
    }
    assert_eq!((start.elapsed(), held(&health)), (secs(0), vec!["the key is spent or refused"]));
    one(&model, chat()).await.unwrap();
    assert_eq!(health.targets()[0].held_for, secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_hold_can_be_read_and_lifted() {
    let health = Health::new();
    let fleet = Fleet::with_backup(|_| Turn::status(429).header("retry-after", "60"));
    let (model, keyed) = (with_backup(&health).layer(fleet.clone()), chat().bearer_auth("secret"));
    for _ in 0..2 {
        one(&model, keyed.clone()).await.unwrap();
    }
    let target = health.targets().pop().unwrap();
    assert!(target.held_for > secs(55) && fleet.at_primary().len() == 1, "{target:?}");
    assert!(!format!("{health:?}").contains("secret"));
    health.lift(&target);
    one(&model, keyed).await.unwrap();
    assert_eq!(fleet.at_primary().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_limited_spent_or_refused_key_is_passed_over_at_once() {
    let fleet = Fleet::new(|seen| match &*seen.key {
        "" => Turn::status(429).header("retry-after", "30"),
        "Bearer spent" => Turn::error(429, "insufficient_quota", "No credit."),
        "Bearer revoked" => Turn::status(401),
        _ => healthy(),
    });
    let times = many(&pool(&["spent", "revoked", "good"]).layer(fleet.clone()), 20, ms(200)).await;
    assert_eq!((fleet.seen().len(), &times[1..]), (23, &[ms(100); 19][..]));
    assert!(times[0] < secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_pool_adds_up_the_limits_of_its_keys() {
    let limits = [bucket(5.0), bucket(5.0)];
    let fleet = Fleet::new(move |seen| limits[usize::from(seen.key.is_empty())](seen));
    let times = many(&pool(&["second"]).layer(fleet), 400, ms(1)).await;
    assert!(times.iter().all(|time| *time < secs(55)), "{:?}", times.iter().max());
}

#[tokio::test(start_paused = true)]
async fn a_pools_key_takes_the_place_of_one_in_the_query() {
    let provider = Provider::new([Turn::error(429, "insufficient_quota", "No credit."), healthy()]);
    let mut request = chat();
    *request.uri_mut() = format!("{}?key=own&alt=sse", request.uri()).parse().unwrap();
    one(&pool(&["second"]).layer(provider.clone()), request).await.unwrap();
    let sent = provider.requests();
    let queries: Vec<_> = sent.iter().filter_map(|request| request.uri().query()).collect();
    assert_eq!(queries, ["key=own&alt=sse", "alt=sse"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_times_out_behind_a_fallbacks_ceiling_names_the_ceiling() {
    let spent = Turn::error(429, "insufficient_quota", "No credit.");
    let layer = Model::new().policy(policy::fallback(["backup"])).max_requests_per_minute(1);
    let model = layer.call_timeout(secs(30)).layer(Provider::new([spent, healthy()]));
    one(&model, chat()).await.unwrap();
    let error = one(&model, chat()).await.unwrap_err();
    assert!(error.message().contains("`max_requests_per_minute`"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn no_key_goes_to_another_origin() {
    let targets = [
        Target::original().bearer_auth("pooled").unwrap(),
        Target::endpoint("https://other.example").unwrap(),
    ];
    let fleet = Fleet::new(|seen| match &*seen.host {
        "other.example" => healthy(),
        _ => Turn::status(429).header("retry-after", "30"),
    });
    let model = Model::new().health(true).policy(policy::fallback(targets)).layer(fleet.clone());
    for _ in 0..2 {
        one(&model, chat().bearer_auth("own")).await.unwrap();
    }
    let keys: Vec<_> = fleet.seen().into_iter().map(|seen| seen.key).collect();
    assert_eq!(keys, ["Bearer own", "Bearer pooled", "", ""]);
}

#[tokio::test(start_paused = true)]
async fn a_pools_key_does_not_follow_a_request_that_is_sent_again_from_its_fallback() {
    let targets = [
        Target::original().bearer_auth("pooled").unwrap(),
        Target::endpoint("https://other.example").unwrap().bearer_auth("other").unwrap(),
    ];
    let provider = Provider::new([402, 402, 200, 402].map(|status| match status {
        200 => healthy(),
        _ => Turn::status(status),
    }));
    let model =
        Model::new().max_retries(0).policy(policy::fallback(targets)).layer(provider.clone());
    let response = tower::ServiceExt::oneshot(model.clone(), chat().bearer_auth("own")).await;
    one(&model, response.unwrap().request().clone()).await.unwrap_err();
    let sent = provider.requests();
    let seen = sent.iter().map(|r| (r.uri() == chat().uri(), &r.headers()["authorization"]));
    let seen: Vec<_> = seen.map(|(at_home, key)| (at_home, &key.to_str().unwrap()[7..])).collect();
    let (own, pooled, other) = ((true, "own"), (true, "pooled"), (false, "other"));
    assert_eq!(seen, [own, pooled, other, other, own, pooled]);
}

#[tokio::test(start_paused = true)]
async fn a_pools_key_does_not_follow_a_request_that_an_edit_built_anew_at_its_fallback() {
    let other = "https://other.example/v1/chat/completions";
    let targets =
        [Target::original().bearer_auth("pooled").unwrap(), Target::endpoint(other).unwrap()];
    let anew = move |request: &mut ModelRequest| {
        *request = ModelRequest::post(other, &json_of(request.body())).unwrap();
    };
    let layer = Model::new().max_retries(0).policy(policy::fallback(targets));
    let layer = layer
        .decide(move |a| match a.number() {
            3 => Retry::because("rebuilt").edit(anew).into(),
            _ => Verdict::Pass,
        })
        .times(1);
    let down = || Turn::status(402);
    let provider = Provider::new([down(), down(), healthy(), healthy(), down()]);
    let model = layer.layer(provider.clone());
    let response =
        tower::ServiceExt::oneshot(model.clone(), request(Dialect::Chat, false)).await.unwrap();
    one(&model, response.request().clone()).await.unwrap_err();
    let sent = provider.requests();
    let keyed = sent.iter().filter(|request| request.headers().contains_key("authorization"));
    assert_eq!(keyed.map(|request| request.uri()).collect::<Vec<_>>(), [chat().uri()]);
}

#[tokio::test(start_paused = true)]
async fn one_callers_limit_does_not_hold_another_callers_key() {
    let fleet = Fleet::with_backup(|seen| match &*seen.key {
        "Bearer one" => Turn::status(429).header("retry-after", "30"),
        _ => healthy(),
    });
    let model = with_backup(&Health::new()).layer(fleet.clone());
    // What differs for each request is no part of a key.
    let again = chat().bearer_auth("one").with_header("idempotency-key", "7");
    for request in [chat().bearer_auth("one"), chat().bearer_auth("two"), again] {
        one(&model, request).await.unwrap();
    }
    let models: Vec<_> = fleet.seen().into_iter().map(|seen| seen.model).collect();
    assert_eq!(models, ["test-model", "backup", "test-model", "backup"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_only_its_issuer_can_answer_stays_with_its_key() {
    let fleet = Fleet::new(|seen| if seen.at < secs(3) { Turn::status(429) } else { healthy() });
    let follow_up =
        with_fields(request(Dialect::Responses, true), json!({"previous_response_id": "r"}));
    one(&pool(&["second"]).layer(fleet.clone()), follow_up).await.unwrap();
    assert!(fleet.seen().iter().all(|seen| seen.key.is_empty()));
}

#[tokio::test(start_paused = true)]
async fn a_call_comes_back_to_a_target_that_it_passed_over() {
    let fleet = Fleet::new(|seen| match &*seen.model {
        "backup" => Turn::error(429, "insufficient_quota", "No credit."),
        _ if seen.at < secs(2) => Turn::status(429).header("retry-after", "2"),
        _ => healthy(),
    });
    one(&with_backup(&Health::new()).layer(fleet.clone()), chat()).await.unwrap();
    let models: Vec<_> = fleet.seen().into_iter().map(|seen| seen.model).collect();
    assert_eq!(models, ["test-model", "backup", "test-model"]);
}

#[tokio::test(start_paused = true)]
async fn a_gauge_of_calls_in_flight_cannot_leak() {
    let gauge = Arc::new(AtomicI32::new(0));
    let counted = gauge.clone();
    let count = move |event: &CallEvent<'_>| match event {
        CallEvent::Began { .. } => _ = counted.fetch_add(1, Relaxed),
        CallEvent::Finished { .. } | CallEvent::Dropped { .. } => _ = counted.fetch_sub(1, Relaxed),
        _ => {}
    };
    let script = [Turn::answer(TEXT).stall_after(1), Turn::silence(), Turn::status(503), healthy()];
    let model = Model::new().observe_all(count.clone()).layer(Provider::new(script));
    let open = model.clone().oneshot(chat()).await;
    assert_eq!(gauge.load(Relaxed), 1);
    drop(open);
    for finishes in [false, false, true] {
        assert_eq!(timeout(ms(200), one(&model, chat())).await.is_ok(), finishes);
    }
    let silent = tower::service_fn(|()| std::future::pending::<Result<(), ()>>());
    let plain = RetryHookLayer::new().observe_all(count).layer(silent);
    assert!(timeout(ms(1), plain.oneshot(())).await.is_err());
    assert_eq!(gauge.load(Relaxed), 0);
}
