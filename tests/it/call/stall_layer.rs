//! Under the loop, a `StallTimeoutLayer` means what the setting `stall_timeout` does.

use futures::stream;
use serde_json::json;
use tower::{Layer, ServiceBuilder, ServiceExt};

use crate::support::{fleet::one, *};

fn over_a_layer(set: fn(Config) -> Config, limit: u64, turn: Turn) -> ModelRetry {
    ServiceBuilder::new()
        .layer(RetryHookLayer::for_models().config(&set(Config::new())).unwrap())
        .layer(StallTimeoutLayer::new(secs(limit)))
        .layer(TransportLayer::new())
        .service(Provider::new([turn]))
}

/// How long each attempt took, and whether the last succeeded.
async fn attempts(model: ModelRetry, request: ModelRequest) -> (Vec<u64>, bool) {
    let reply = one(&model, request).await;
    let history = reply.as_ref().map_or_else(ModelError::history, Reply::history);
    (history.records().map(|record| record.duration().as_secs()).collect(), reply.is_ok())
}

#[tokio::test(start_paused = true)]
async fn each_attempt_lasts_as_long_as_under_the_setting_whatever_other_clock_is_set() {
    let slow = || Turn::answer("Slow words");
    let others: [fn(Config) -> Config; 4] = [
        |config| config,
        |config| config.gap_timeout(secs(30)),
        |config| config.first_response_timeout(secs(500)),
        |config| config.plain_response_timeout(secs(20)),
    ];
    for turn in [
        slow().delay(secs(100)),
        slow().delay(secs(400)),
        slow().pace(secs(100)),
        slow().stall_after(1),
        Turn::silence(),
    ] {
        for (limit, set) in [90, 550].into_iter().flat_map(|limit| others.map(|set| (limit, set))) {
            for stream in [true, false] {
                let request = request(Dialect::Chat, stream);
                let setting =
                    Model::new().config(&set(Config::new().stall_timeout(secs(limit)))).unwrap();
                assert_eq!(
                    attempts(over_a_layer(set, limit, turn.clone()), request.clone()).await,
                    attempts(setting.layer(Provider::new([turn.clone()])), request).await,
                    "{limit} {stream} {:?} {turn:?}",
                    set(Config::new())
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_thinks_for_100_s_succeeds_at_once_under_the_readmes_limit() {
    let readme = include_str!("../../../README.md");
    let limit = readme.split("StallTimeoutLayer::new(Duration::from_secs(").nth(1).unwrap();
    let limit = limit.split(')').next().unwrap().parse().unwrap();
    let thinks = || Turn::answer(TEXT).delay(secs(100));
    assert_eq!(
        attempts(over_a_layer(|config| config, limit, thinks()), chat()).await,
        (vec![100], true)
    );
    assert_eq!(
        attempts(over_a_layer(|config| config, 90, thinks()), chat()).await,
        (vec![90, 100], true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_service_may_fail_with_our_own_error() {
    let model = ServiceBuilder::new()
        .layer(RetryHookLayer::for_models().max_retries(1))
        .layer(StallTimeoutLayer::new(secs(5)).for_streams())
        .service_fn(async |_| {
            tokio::time::sleep(secs(60)).await;
            Ok::<_, ModelError>(stream::iter(["Late"]))
        });
    let error =
        model.oneshot(ModelRequest::chat(&json!({"messages": []})).unwrap()).await.unwrap_err();
    assert_eq!(error.downcast_ref::<stall::Stalled>().unwrap().limit(), secs(10));
    assert!(error.to_string().contains("`StallTimeoutLayer`"), "{error}");
}
