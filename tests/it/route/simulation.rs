//! Many calls through a world that keeps changing. `SIMULATED_CALLS` and `SEED` size and seed it.

use std::sync::Mutex;

use fastrand::Rng;
use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_retry_hook::policy::Target;

use crate::support::{fleet::*, *};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Every 20 s, each model takes another mood.
fn world(seed: u64) -> Fleet {
    let (rng, limits) =
        (Mutex::new(Rng::with_seed(seed)), [bucket(5.0), bucket(20.0), bucket(60.0)]);
    Fleet::new(move |seen| {
        let era = seen.at.as_secs() / 20 * 31 + seen.model.len() as u64;
        let luck = rng.lock().unwrap().u8(..10);
        match Rng::with_seed(seed ^ era.wrapping_mul(0x9e37_79b9_7f4a_7c15)).usize(..12) {
            limit @ 0..3 => limits[limit](seen),
            3 => Turn::status(503),
            4 if seen.at.as_secs() % 4 < 2 => Turn::reset(),
            5 if luck < 5 => Turn::silence(),
            6 if luck < 7 => healthy().pace(ms(50)).cut_after(1),
            7 if seen.key.is_empty() => Turn::error(429, "insufficient_quota", "No credit."),
            _ => healthy().pace(ms(50 * u64::from(luck))),
        }
    })
}

#[tokio::test(start_paused = true)]
async fn no_call_hangs_or_starves_and_no_permit_leaks() {
    let (calls, seed) = (setting("SIMULATED_CALLS", 6000), setting("SEED", 1));
    fastrand::seed(seed);
    let (health, mut rng) = (Health::new(), Rng::with_seed(seed));
    let targets = [Target::original().bearer_auth("second").unwrap(), Target::model("backup")];
    let layer = Model::new().with_health(health.clone()).policy(policy::fallback(targets));
    let model =
        layer.max_concurrency(40).hedge_after(secs(2)).stall_timeout(secs(10)).layer(world(seed));

    let mut running = Vec::new();
    for _ in 0..calls {
        sleep(ms(rng.u64(..100))).await;
        // One caller in five leaves early, wherever its call is.
        let leaves = (rng.u8(..5) == 0).then(|| ms(rng.u64(..3000)));
        let model = model.clone();
        running.push(tokio::spawn(async move {
            let ended = timeout(leaves.unwrap_or(secs(600)), one(&model, chat())).await;
            assert!(ended.is_ok() || leaves.is_some(), "a call took ten minutes");
            ended.ok().map(|reply| reply.map(|reply| assert_eq!(reply.text(), "Hello there")))
        }));
    }
    let ends = futures::future::try_join_all(running).await.unwrap();
    let failed = ends.iter().flatten().filter(|end| end.is_err()).count() as u64;
    println!("{failed} of {calls} calls failed");
    assert!(failed * 50 < calls);
    assert!(health.targets().iter().all(|t| (t.in_flight, t.waiting) == (0, 0)), "{health:?}");
}

#[tokio::test(start_paused = true)]
async fn distinct_models_and_keys_leave_the_table_bounded_and_a_hold_in_it() {
    let health = Health::new();
    let turn = |seen: &Seen| match &*seen.key {
        "Bearer held" => Turn::status(429).header("retry-after", "3000"),
        _ => Turn::status(400),
    };
    let model = Model::new().with_health(health.clone()).layer(Fleet::new(turn));
    one(&model, chat().bearer_auth("held")).await.unwrap_err();
    for n in 0..3000 {
        let mut other_model = chat();
        other_model.set_model(&format!("model-{n}")).unwrap();
        for request in [other_model, chat().bearer_auth(n.to_string())] {
            one(&model, request).await.unwrap_err();
        }
    }
    let targets = health.targets();
    assert!(targets.len() <= 512 + 256, "{}", targets.len());
    assert_eq!(targets.iter().filter(|target| target.hold.is_some()).count(), 1);
}
