//! `StallTimeout` on its own.

use std::{convert::Infallible, env, future::pending, process::Command, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http::HeaderMap;
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::{
    task::coop,
    time::{Instant, sleep, timeout},
};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_retry_hook::stall::{Clock, StallBody, StallStream, Stalled, parse_timeout};

use crate::support::*;

async fn read(layer: StallTimeoutLayer, turn: Turn) -> Result<Bytes, BoxError> {
    let request = testing::request(Dialect::Chat, true).map(Full::new);
    let response = layer.layer(Provider::new([turn])).oneshot(request).await?;
    Ok(response.into_body().collect().await?.to_bytes())
}

async fn stall_of(turn: Turn) -> (Stalled, u64) {
    let start = Instant::now();
    let error = read(StallTimeoutLayer::default(), turn).await.unwrap_err();
    (*error.downcast().unwrap(), start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn the_head_and_the_first_chunk_share_ninety_seconds() {
    for turn in [Turn::silence(), Turn::raw(200, ["late"]).delay(secs(60)).pace(secs(60))] {
        let (stalled, after) = stall_of(turn).await;
        assert_eq!((stalled.clock(), stalled.limit(), after), (Clock::FirstResponse, secs(90), 90));
    }
}

#[tokio::test(start_paused = true)]
async fn each_chunk_resets_the_timer_and_a_stall_says_what_had_arrived() {
    let (stalled, after) =
        stall_of(Turn::raw(200, ["ab", "cd", "e"]).pace(secs(89)).stall_after(3)).await;
    assert_eq!(
        (stalled.clock(), stalled.chunks(), stalled.bytes(), after),
        (Clock::Gap, 3, 5, 3 * 89 + 90)
    );
    assert_eq!(stalled.to_string(), "no chunk for 90s (chunks so far: 3, bytes: 5)");
}

#[tokio::test(start_paused = true)]
async fn zero_and_huge_limits_never_expire() {
    for limit in [Duration::ZERO, Duration::MAX, Duration::MAX / 2] {
        let turn = Turn::raw(200, ["slow"]).delay(secs(86_400)).pace(secs(86_400));
        assert_eq!(read(StallTimeoutLayer::new(limit), turn).await.unwrap(), "slow");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_drops_the_inner_body_and_ends_the_outer() {
    let connection = Arc::new(());
    let held = connection.clone();
    let frames = stream::once(async move {
        let _held = held;
        pending::<Result<Frame<Bytes>, Infallible>>().await
    });
    let mut body = Box::pin(StallBody::new(StreamBody::new(frames), secs(1)));
    assert!(body.frame().await.unwrap().unwrap_err().is::<Stalled>());
    assert_eq!(Arc::strong_count(&connection), 1);
    assert!(body.is_end_stream() && body.frame().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn trailers_and_size_hints_are_forwarded() {
    let data = || Full::new(Bytes::from("four"));
    assert_eq!(StallBody::new(data(), secs(1)).size_hint().exact(), Some(4));
    let trailers = HeaderMap::from_iter([(http::header::ETAG, 7.into())]);
    let body = data().with_trailers(std::future::ready(Some(Ok(trailers.clone()))));
    assert_eq!(StallBody::new(body, secs(1)).collect().await.unwrap().trailers(), Some(&trailers));
}

#[tokio::test(start_paused = true)]
async fn a_slow_or_absent_consumer_is_never_a_stall() {
    let items = stream::iter(0..3).then(|n| sleep(secs(1)).map(move |()| n));
    let mut items = Box::pin(StallStream::new(items, secs(5)));
    for expected in 0..3 {
        sleep(secs(100)).await;
        assert!(items.next().now_or_never().is_none());
        sleep(secs(100)).await;
        assert_eq!(items.next().await, Some(Ok(expected)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_wakes_the_task_that_the_stream_has_moved_to() {
    let mut silent = StallStream::new(stream::pending::<()>(), secs(5));
    assert!(futures::poll!(silent.next()).is_pending());
    let moved = tokio::spawn(async move { silent.next().await });
    assert!(timeout(secs(6), moved).await.unwrap().unwrap().unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_noticed_when_the_first_wait_finds_the_task_out_of_budget() {
    let mut silent = StallStream::new(stream::pending::<()>(), secs(5));
    let busy = tokio::spawn(async move {
        while coop::has_budget_remaining() {
            coop::consume_budget().await;
        }
        silent.next().await
    });
    assert!(timeout(secs(6), busy).await.unwrap().unwrap().unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_stream_service_keeps_its_own_error_type() {
    let silent = service_fn(|()| pending::<std::io::Result<stream::Empty<()>>>());
    let error =
        StallTimeoutLayer::default().for_streams().layer(silent).oneshot(()).await.unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::TimedOut);
}

#[test]
fn timeouts_read_as_people_write_them() {
    let off = Some(Duration::MAX);
    for (value, expected) in [
        ("1500", Some(Duration::from_millis(1500))),
        ("90s", Some(secs(90))),
        ("2m", Some(secs(120))),
        ("0", off),
        (" OFF ", off),
        ("False", off),
        ("0s", off),
        ("", None),
        ("  ", None),
    ] {
        assert_eq!(parse_timeout("X", value), Ok(expected), "{value:?}");
    }
    for value in ["-1", "soon", "1e3", "5 parsecs", "1,5s", "."] {
        let error = parse_timeout("RETRY_STALL_TIMEOUT_MS", value).unwrap_err().to_string();
        assert!(
            error.contains("RETRY_STALL_TIMEOUT_MS") && error.contains("milliseconds"),
            "{error}"
        );
    }
}

/// Runs itself in a child for each environment, since a process cannot safely change its own.
#[test]
fn the_layer_takes_its_limit_from_our_variable_before_that_of_pi() {
    if env::var_os("PRINT_LAYER").is_some() {
        return println!("{:?}", StallTimeoutLayer::from_env());
    }
    for (ours, pi, expected) in [
        ("2m", "soon", "limit: 120s"),
        (" ", "1500", "limit: 1.5s"),
        ("", "", "limit: 90s"),
        ("", "-1", "`-1` for `PI_RETRY_STALL_TIMEOUT_MS`"),
    ] {
        let child = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", "the_layer_takes_its_limit"])
            .envs([
                ("PRINT_LAYER", "1"),
                ("RETRY_STALL_TIMEOUT_MS", ours),
                ("PI_RETRY_STALL_TIMEOUT_MS", pi),
            ])
            .output();
        let printed = String::from_utf8(child.unwrap().stdout).unwrap();
        assert!(printed.contains(expected), "{printed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_body_fails_early_in_time_for_a_retry_and_then_streams_live() {
    let words = || Turn::raw(200, ["one", "two"]);
    let provider =
        Provider::new([words().stall_after(0), words().cut_after(0), words().stall_after(1)]);
    let service = tower::ServiceBuilder::new()
        .layer(RetryHookLayer::<ModelRequest, _, BoxError>::new().retry_if(|a| a.error().is_some()))
        .layer(StallTimeoutLayer::default().hold_until_first_chunk())
        .layer(TransportLayer::new())
        .service(provider.clone());
    let start = Instant::now();
    let response = tokio::spawn(async move { service.oneshot(chat()).await }).await.unwrap();
    let mut body = response.unwrap().into_body();
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "one");
    assert_eq!((provider.requests().len(), start.elapsed()), (3, secs(90)));
    assert!(body.frame().await.unwrap().unwrap_err().is::<Stalled>());
}

#[tokio::test(start_paused = true)]
async fn a_held_body_keeps_its_length() {
    let service =
        service_fn(async |()| Ok::<_, BoxError>(http::Response::new(Full::<Bytes>::from("four"))));
    let response = StallTimeoutLayer::default().hold_until_first_chunk().layer(service).oneshot(());
    assert_eq!(response.await.unwrap().body().size_hint().exact(), Some(4));
}

#[tokio::test(start_paused = true)]
async fn the_first_error_of_a_held_stream_is_the_services_and_a_later_one_is_an_item() {
    let read = async |items: Vec<Result<u8, &'static str>>| {
        let service = service_fn(async |items| Ok::<_, BoxError>(stream::iter(items)));
        let layer = StallTimeoutLayer::default().for_streams().hold_until_first_ok();
        let stream =
            layer.layer(service).oneshot(items).await.map_err(|error| error.to_string())?;
        Ok::<Vec<_>, String>(stream.map(Result::unwrap).collect().await)
    };
    assert_eq!(read(vec![Err("early"), Ok(1)]).await, Err("early".into()));
    assert_eq!(read(vec![Ok(1), Err("late")]).await, Ok(vec![Ok(1), Err("late")]));
    assert_eq!(read(vec![]).await, Ok(vec![]));
}
