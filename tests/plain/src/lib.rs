//! Tests the two plain layers without the feature `model`.

#![cfg(test)]

use std::{
    collections::BTreeSet,
    process::Command,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_retry_hook::{RetryHookLayer, StallTimeoutLayer, stall::Stalled};

#[tokio::test(start_paused = true)]
async fn a_stall_is_retried() {
    let calls = &AtomicU32::new(0);
    let is_a_stall = |error: &BoxError| error.is::<Stalled>();
    let service = ServiceBuilder::new()
        .layer(
            RetryHookLayer::<(), _, BoxError>::new()
                .retry_if(move |a| a.error().is_some_and(is_a_stall)),
        )
        .layer(
            StallTimeoutLayer::new(Duration::from_secs(30)).for_streams().hold_until_first_chunk(),
        )
        .service_fn(|()| async {
            match calls.fetch_add(1, Relaxed) {
                0 => Ok(stream::pending().boxed()),
                _ => Ok(stream::iter(["Hello", " there"]).boxed()),
            }
        });

    let words = service.oneshot(()).await.unwrap();
    assert_eq!(words.try_collect::<String>().await.unwrap(), "Hello there");
    assert_eq!(calls.load(Relaxed), 2);
}

#[test]
fn they_build_at_most_24_crates() {
    let arguments = "tree --package plain --edges normal,build --prefix none --no-dedupe";
    let tree = Command::new(env!("CARGO")).args(arguments.split(' ')).output().unwrap().stdout;
    let crates: BTreeSet<_> = str::from_utf8(&tree).unwrap().lines().skip(1).collect();
    assert!((2..=24).contains(&crates.len()), "{crates:#?}");
}
