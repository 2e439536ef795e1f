//! When a call leaves a target, how long it goes on, and whose failure the caller gets.

use std::{sync::Mutex, time::Duration};

use fastrand::Rng;
use serde_json::json;
use tokio::time::{Instant, timeout};
use tower::{Layer, ServiceExt};
use tower_retry_hook::policy::{Target, fallback};

use crate::support::{fleet::*, *};

fn with_backup() -> Model {
    Model::new().policy(fallback(["backup"]))
}

fn overflow() -> Turn {
    Turn::error(400, "context_length_exceeded", "Too long.")
}

#[tokio::test(start_paused = true)]
async fn a_lasting_failure_reaches_the_fallback_in_seconds_and_silence_at_its_first_stall() {
    for (turn, latest) in [
        (Turn::status(429), 10),
        (Turn::status(503), 10),
        (Turn::status(429).header("retry-after", "60"), 0),
        (Turn::status(403), 0),
        (Turn::status(404), 0),
        (Turn::silence(), 300),
    ] {
        for layer in [with_backup(), with_backup().health(true).patience(secs(600))] {
            let turn = turn.clone();
            let fleet = Fleet::with_backup(move |_| turn.clone());
            one(&layer.layer(fleet.clone()), chat()).await.unwrap();
            assert!(fleet.seen().last().unwrap().at <= secs(latest), "{:?}", fleet.seen());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_fallback_after_a_call_first_spends_its_retries() {
    let config: Config = toml::from_str("fallback_after = 'off'\nfallbacks = ['backup']").unwrap();
    let fleet = Fleet::with_backup(|_| Turn::status(429));
    one(&Model::new().config(&config).unwrap().layer(fleet.clone()), chat()).await.unwrap();
    assert_eq!(fleet.at_primary().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_never_answered_ends_within_forty_minutes() {
    let silences = [
        Turn::silence(),
        Turn::answer(TEXT).stall_after(0),
        Turn::answer(TEXT).keep_alives_after(0),
    ];
    for (turn, stream) in
        silences.into_iter().flat_map(|turn| [(turn.clone(), false), (turn, true)])
    {
        for fallbacks in 0..9 {
            let layer = Model::new().policy(fallback((0..fallbacks).map(|n| n.to_string())));
            let (layer, start) = (layer.patience(secs(7200)), Instant::now());
            let error =
                ask(layer, request(Dialect::Chat, stream), [turn.clone()]).await.0.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Stall);
            assert!(start.elapsed() <= secs(40 * 60), "{:?} {fallbacks} {turn:?}", start.elapsed());
        }
    }
    let error = ask(Model::new(), chat(), [Turn::silence()]).await.0.unwrap_err();
    assert!(error.to_string().ends_with("silent for 30 minutes in all"), "{error}");
    let closure = Model::new().retry_if(|a| a.failure().is_some() && a.number() < 20);
    assert_eq!(ask(closure, chat(), [Turn::silence()]).await.1, 20);
}

#[tokio::test(start_paused = true)]
async fn time_with_output_is_not_lost() {
    let script = [Turn::answer(TEXT).pace(secs(5)).cut_after(8), Turn::answer(TEXT)];
    let (_, provider) = call(with_backup().delivery(Delivery::Complete), chat(), script).await;
    assert_eq!(models(&provider), ["test-model"; 2]);
}

#[tokio::test(start_paused = true)]
async fn the_caller_gets_its_own_targets_response_as_it_came() {
    for at_backup in [Turn::status(401), Turn::status(503), Turn::reset(), Turn::answer("")] {
        let (outcome, _) = call(with_backup(), chat(), [overflow(), at_backup]).await;
        let response = outcome.as_ref().unwrap();
        assert_eq!(
            (response.status().as_u16(), response.request().model()),
            (400, Some("test-model"))
        );
        assert_eq!(response.history().records().next_back().unwrap().model(), Some("backup"));
        assert_eq!(json_of(&bytes_of(outcome).await.0)["error"]["code"], "context_length_exceeded");
    }
    let judged = with_backup().policy(policy::validate(|_| Err("Too short.")).times(0));
    let error = ask(judged, chat(), [Turn::answer("Hm."), Turn::status(400)]).await.0.unwrap_err();
    assert_eq!((error.message(), error.reply().unwrap().text()), ("Too short.", "Hm."));
}

#[tokio::test(start_paused = true)]
async fn fallbacks_however_broken_never_cost_a_call_its_answer_or_its_kind_of_failure() {
    let passing = [
        Turn::status(503),
        Turn::status(429),
        Turn::status(429).header("retry-after", "30"),
        Turn::reset(),
        Turn::answer(TEXT).cut_after(2),
        Turn::answer(TEXT).overload_after(0),
        Turn::answer(""),
        Turn::error(500, "", "Jinja Exception: Conversation roles must alternate."),
    ];
    let lasting = [400, 401, 403, 404, 422].map(Turn::status);
    let others = [overflow(), Turn::error(429, "insufficient_quota", ""), Turn::silence()];
    let faults = [&passing[..], &passing, &lasting, &others].concat();
    let (mut rescued, mut answered) = (0, 0);
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let scripts: Vec<Vec<Turn>> = (0..rng.usize(2..5))
            .map(|target| {
                let mut script: Vec<_> =
                    (0..rng.usize(1..8)).map(|_| rng.choice(&faults).unwrap().clone()).collect();
                script.extend((rng.f64() < if target == 0 { 0.7 } else { 0.15 }).then(healthy));
                script
            })
            .collect();
        let targets = (1..scripts.len()).map(|n| {
            let targets = [
                Target::model(n.to_string()),
                Target::original(),
                Target::endpoint("https://other.example").unwrap(),
            ];
            rng.choice(targets).unwrap().with_header("x-user", n.to_string()).unwrap()
        });
        let targets: Vec<_> = targets.collect();
        let layer = Model::new().stall_timeout(secs(5));
        let layer = if rng.bool() { layer.delivery(Delivery::Complete) } else { layer };
        let layer = if rng.bool() { layer.fallback_after(Duration::MAX) } else { layer };
        let run = async |layer: Model| {
            let (scripts, sent) = (scripts.clone(), Mutex::new([0; 4]));
            let fleet = Fleet::new(move |seen| {
                let target = seen.user.parse().unwrap_or(0);
                let (script, sent): (&Vec<Turn>, _) =
                    (&scripts[target], &mut sent.lock().unwrap()[target]);
                *sent += 1;
                script[(*sent).min(script.len()) - 1].clone()
            });
            let layer = layer.with_health(Health::new()).health(seed % 2 == 0);
            one(&layer.layer(fleet), chat()).await.map(drop).map_err(|error| error.kind())
        };
        let (alone, helped) =
            (run(layer.clone()).await, run(layer.policy(fallback(targets))).await);
        assert!(helped.is_ok() || helped == alone, "{seed}: {alone:?} alone, and {helped:?}");
        rescued += usize::from(helped != alone);
        answered += usize::from(alone.is_ok());
    }
    assert!(rescued > 10 && answered > 100, "{rescued} {answered}");
}

#[tokio::test(start_paused = true)]
async fn each_model_has_its_own_fallbacks() {
    let mut listed = Config::new();
    listed.set("fallbacks", "big-*=big2, tts = tts2, any").unwrap();
    let file =
        "fallbacks = [{ for = 'big-*', model = 'big2' }, { for = 'tts', model = 'tts2' }, 'any']";
    assert_eq!(listed, toml::from_str(file).unwrap());
    assert!(Config::new().set("fallbacks", "big=").is_err());
    for (path, model, expected) in [
        ("chat/completions", "big-1", &["big-1", "big2", "any"][..]),
        ("chat/completions", "small", &["small", "any"]),
        ("audio/speech", "tts", &["tts", "tts2"]),
    ] {
        let body = json!({"model": model, "messages": []});
        let request = ModelRequest::post(format!("https://own.example/v1/{path}"), &body).unwrap();
        let sent =
            call(Model::new().config(&listed).unwrap(), request, [Turn::status(403)]).await.1;
        assert_eq!(models(&sent), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clients_own_retry_gets_one_retry_at_each_target() {
    for (name, value, sent) in [
        ("x-stainless-retry-count", "0", 12),
        ("x-stainless-retry-count", "2", 4),
        ("amz-sdk-request", "attempt=1; max=3", 12),
        ("amz-sdk-request", "ttl=20260101T000000Z; attempt=2; max=3", 4),
    ] {
        let request = chat().with_header(name, value);
        assert_eq!(ask(with_backup(), request, [Turn::status(503)]).await.1, sent);
    }
}

#[tokio::test(start_paused = true)]
async fn two_callers_who_hang_up_on_silence_steer_the_next() {
    for (patience, is_steered) in [(290, true), (30, false)] {
        let model = with_backup().health(true).layer(Fleet::with_backup(|_| Turn::silence()));
        let ask = async || timeout(secs(patience), model.clone().oneshot(chat())).await.is_ok();
        assert!(!ask().await && !ask().await);
        tokio::time::sleep(secs(8)).await;
        assert_eq!(ask().await, is_steered);
    }
}
