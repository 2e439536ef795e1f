//! When a call with nowhere else to go waits: outages, pacing and ceilings.

use std::{collections::HashSet, io};

use futures::{StreamExt, future::join_all, stream};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt};

use crate::support::{fleet::*, *};

#[tokio::test(start_paused = true)]
async fn one_refusal_makes_no_other_call_wait() {
    let health = Health::new();
    let provider = Provider::new([Turn::status(429).header("retry-after", "60"), healthy()]);
    let model = Model::new().with_health(health.clone()).max_retries(0).layer(provider);
    one(&model, chat()).await.unwrap_err();
    assert_eq!(many(&model, 100, ms(0)).await, [ms(100); 100]);
    assert_eq!(health.targets()[0].pace, None);
}

#[tokio::test(start_paused = true)]
async fn one_accepted_probe_ends_an_outage_for_all() {
    let fleet = Fleet::new(|seen| if seen.at < secs(60) { Turn::status(503) } else { healthy() });
    let times = many(&Model::new().health(true).layer(fleet.clone()), 40, ms(0)).await;
    let seen = fleet.seen();
    let probes = seen.iter().filter(|seen| seen.at > ms(100) && seen.at < secs(60)).count();
    assert!((30..=60).contains(&probes), "{probes}");
    assert!(times.iter().all(|time| *time < secs(63)), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn max_wait_is_for_the_whole_call() {
    let layer = Model::new().health(true).max_wait(secs(10)).max_backoff(secs(1));
    let (model, start) = (layer.layer(Provider::new([Turn::status(503)])), Instant::now());
    for end in join_all((0..50).map(|_| one(&model, chat()))).await {
        let error = end.unwrap_err();
        assert_eq!((error.kind(), error.history().attempts()), (ErrorKind::Overload, 6));
    }
    // Five backoffs of up to a second, and one wait.
    assert!((secs(10)..=secs(15)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn requests_that_always_fail_do_not_keep_others_waiting() {
    let fleet = Fleet::new(|seen| if seen.user == "bad" { Turn::status(500) } else { healthy() });
    let model = Model::new().health(true).max_retries(99).layer(fleet);
    for _ in 0..3 {
        tokio::spawn(model.clone().oneshot(chat().with_header("x-user", "bad")));
    }
    sleep(secs(20)).await;
    let times = many(&model, 50, ms(700)).await;
    assert!(times.iter().all(|time| *time < ms(2200)), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn our_own_lack_of_descriptors_says_nothing_about_a_target() {
    let health = Health::new();
    let client = tower::service_fn(|_: http::Request<_>| async {
        Err::<http::Response<String>, _>(io::Error::from_raw_os_error(24))
    });
    let model = Model::new().with_health(health.clone()).max_retries(0).layer(client);
    let start = Instant::now();
    for _ in 0..30 {
        assert!(model.clone().oneshot(chat()).await.is_err());
    }
    assert_eq!((health.targets()[0].hold, start.elapsed()), (None, secs(0)));
}

#[tokio::test(start_paused = true)]
async fn a_buffered_batch_with_a_follow_up_call_ends() {
    for layer in [Model::new().health(true), Model::new().max_requests_per_minute(600)] {
        let model = layer.layer(Fleet::new(bucket(10.0)));
        let batch = async {
            let mut answers =
                stream::iter(0..100).map(|_| one(&model, chat())).buffer_unordered(32);
            while let Some(answer) = answers.next().await {
                answer.unwrap();
                // Meanwhile nobody polls the calls that are ahead of this one.
                one(&model, chat()).await.unwrap();
            }
        };
        timeout(secs(120), batch).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_in_is_finished_by_whoever_needs_it() {
    for drops_the_first in [true, false] {
        let log_ins = Notes::new();
        let noted = log_ins.clone();
        let refresh = policy::refresh_token(chat().uri().to_string(), move || {
            noted.push(());
            async {
                sleep(secs(5)).await;
                Ok("fresh".to_owned())
            }
        });
        let fleet =
            Fleet::new(
                |seen| if seen.key == "Bearer fresh" { healthy() } else { Turn::status(401) },
            );
        let model = Model::new().policy(refresh.unwrap()).layer(fleet);
        let mut first = Box::pin(one(&model, chat().bearer_auth("stale")));
        assert!(timeout(secs(1), &mut first).await.is_err());
        let _parked = (!drops_the_first).then_some(first);
        timeout(ms(4500), one(&model, chat().bearer_auth("stale"))).await.unwrap().unwrap();
        assert_eq!(log_ins.all().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn pacing_finds_a_limit_and_lifts_itself_afterwards() {
    for rate in [2, 10, 100] {
        let (health, fleet) = (Health::new(), Fleet::new(bucket(rate.into())));
        let model = Model::new().with_health(health.clone()).layer(fleet.clone());
        // At the end it may have lifted, since the last call can be one that was backing off.
        let midway = async {
            tokio::time::sleep(secs(25)).await;
            health.targets()[0].pace
        };
        let (times, pace) = tokio::join!(many(&model, 50 * rate, ms(100) / rate), midway);
        let (requests, slowest) = (fleet.seen().len() as u32, times.into_iter().max().unwrap());
        assert!(
            requests <= 135 * rate / 2 && slowest < secs(61),
            "{rate}: {requests}, {slowest:?}"
        );
        assert!(pace.is_some());
        many(&model, 3, secs(10)).await;
        assert_eq!(health.targets()[0].pace, None);
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_under_a_ceiling_is_no_attempt_and_no_stall() {
    let fleet = Fleet::with_backup(|_| healthy());
    let layer = Model::new().policy(policy::fallback(["backup"])).max_requests_per_minute(60);
    many(&layer.stall_timeout(secs(2)).max_wait(secs(5)).layer(fleet.clone()), 50, ms(0)).await;
    assert_eq!(fleet.at_primary(), (0..50).map(secs).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_stream_keeps_its_place_under_max_concurrency_until_it_ends_or_is_dropped() {
    let model = Model::new().max_concurrency(1);
    let model = model.layer(Provider::new([Turn::answer(TEXT).pace(ms(10))]));
    let open = model.clone().oneshot(chat()).await.unwrap();
    let late = one(&model, chat().with_extension(Config::new().call_timeout(secs(100))))
        .await
        .unwrap_err();
    assert!(late.to_string().contains("`max_concurrency` is reached"), "{late}");
    assert_eq!((late.kind(), late.history().attempts()), (ErrorKind::CallTimeout, 0));
    drop(open);
    let times = many(&model, 3, ms(0)).await;
    assert_eq!(times, [times[0], times[0] * 2, times[0] * 3]);
}

#[tokio::test(start_paused = true)]
async fn a_call_takes_the_place_of_a_stream_that_nobody_reads_or_that_is_out_of_time() {
    let layer = Model::new().max_concurrency(2).max_wait(secs(30));
    let model = layer.layer(Provider::new([Turn::answer(TEXT).pace(ms(10))]));
    let start = Instant::now();
    let opened = futures::future::try_join_all([(); 3].map(|()| model.clone().oneshot(chat())))
        .await
        .unwrap();
    assert!((30..=31).contains(&start.elapsed().as_secs()));
    for response in opened {
        assert_eq!(response.into_reply().await.unwrap().text(), TEXT);
    }

    let brief =
        || model.clone().oneshot(chat().with_extension(Config::new().call_timeout(secs(5))));
    let _unread = [brief().await.unwrap(), brief().await.unwrap()];
    assert!((5..=6).contains(&many(&model, 1, ms(0)).await[0].as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_a_silent_provider_keeps_its_place() {
    for slow in [Turn::answer("Slow").delay(secs(80)), Turn::answer("Slow").pace(secs(80))] {
        let model = Model::new().max_concurrency(1).max_wait(secs(10)).layer(Provider::new([slow]));
        let times = many(&model, 2, ms(0)).await;
        assert_eq!(Vec::from_iter(times.iter().map(|time| time.as_secs())), [80, 160]);
    }
}

#[tokio::test(start_paused = true)]
async fn observers_hear_of_a_hold_a_wait_and_a_probe_with_their_call_and_target() {
    let (notes, mut status) = (Notes::new(), StatusWatch::new());
    let noted = notes.clone();
    let layer = Model::new().health(true).max_retries(0).observe(move |event| {
        let name = format!("{event:?}").split(' ').next().unwrap().to_owned();
        noted.push((name, event.call(), event.target().to_owned()));
    });
    let provider = Provider::new([vec![Turn::status(503); 10], vec![healthy()]].concat());
    let model = layer.observe(status.observer()).layer(provider);
    for _ in 0..10 {
        one(&model, chat()).await.unwrap_err();
    }
    let (reply, shown) = tokio::join!(one(&model, chat()), status.changed());
    assert_eq!((reply.is_ok(), &*shown.to_string()), (true, "⏳ waiting: the target is failing"));

    let notes = notes.all();
    let calls: Vec<Vec<_>> = notes
        .chunk_by(|a, b| a.1 == b.1)
        .map(|call| call.iter().map(|n| &*n.0).collect())
        .collect();
    assert_eq!(calls[4], ["AttemptStarted", "Held", "GaveUp", "Finished"]);
    assert_eq!(calls[10], ["Waiting", "AttemptStarted", "Probing", "Receiving", "Finished"]);
    let target = format!("test-model at {}", chat().uri().authority().unwrap());
    assert_eq!(notes.iter().map(|n| &n.2).collect::<HashSet<_>>(), [&target].into());
}

#[tokio::test(start_paused = true)]
async fn a_stream_in_an_unknown_format_keeps_its_place_under_max_concurrency_too() {
    let model = Model::new()
        .max_concurrency(1)
        .layer(Provider::new([Turn::raw(200, ["a"; 3]).pace(secs(1))]));
    let (start, request) = (Instant::now(), ModelRequest::post("http://h/speak", &[1]).unwrap());
    let call = || async { bytes_of(model.clone().oneshot(request.clone()).await).await.0 };
    assert_eq!(tokio::join!(call(), call()), (b"aaa".to_vec(), b"aaa".to_vec()));
    assert_eq!(start.elapsed(), secs(6));
}

#[tokio::test(start_paused = true)]
async fn a_records_wait_is_the_time_that_was_really_waited() {
    let limited = || [Turn::status(429).header("retry-after", "30"), healthy()];
    let (moves, held_back) = (
        Model::new().policy(policy::fallback(["backup"])),
        Model::new().max_requests_per_minute(1),
    );
    for (layer, waited) in [(moves.health(true), secs(0)), (held_back, secs(60))] {
        let reply = ask(layer, chat(), limited()).await.0.unwrap();
        assert_eq!(reply.history().records().next().unwrap().wait(), Some(waited));
    }
}
