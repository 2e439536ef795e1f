//! Endless input against each default limit, in a process with little address space.

use std::{convert::Infallible, future::ready, process::Command, time::Instant};

use bytes::Bytes;
use futures::stream;
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use tower::{Layer, ServiceExt, service_fn};
use tower_retry_hook::{Delivery, Dialect, ErrorKind, ModelRetryLayer, testing};

use crate::common::{row, work::SAMPLES};

const ADDRESS_SPACE_KIB: u32 = 512 << 10;

pub fn report() {
    for limit in ["event", "held", "kept", "request", "nesting"] {
        let (mut shell, start) = (Command::new("sh"), Instant::now());
        shell.args(["-c", &format!("ulimit -v {ADDRESS_SPACE_KIB} && exec \"$0\" {limit}")]);
        let typed = shell.arg(std::env::current_exe().unwrap()).status().unwrap().success();
        let seconds = start.elapsed().as_secs_f64();
        row(
            &format!("past the {limit} limit under ulimit -v 512 MiB, seconds"),
            seconds,
            None,
            Some(("typed error in 5 s", typed && seconds < 5.0)),
        );
    }
}

pub async fn exceed(limit: &str) {
    let text = |length| SAMPLES[0].1.replace("TEXT", &"w".repeat(length));
    let (delivery, chunk, expected) = match limit {
        "event" => (Delivery::FirstOutput, "data: ".repeat(1000), ErrorKind::EventTooLarge),
        "held" => (Delivery::Complete, text(1), ErrorKind::ResponseTooLarge),
        "kept" => (Delivery::Resume, text(10_000), ErrorKind::ResponseTooLarge),
        "request" => (Delivery::FirstOutput, text(1000), ErrorKind::RequestTooLarge),
        _ => (
            Delivery::FirstOutput,
            format!("data: {}\n\n", "{\"a\":".repeat(1_000_000)),
            ErrorKind::TooDeep,
        ),
    };
    let chunk = Bytes::from(chunk);
    let endless = move || {
        StreamBody::new(stream::iter(
            std::iter::repeat(chunk.clone()).map(|chunk| Ok::<_, Infallible>(Frame::data(chunk))),
        ))
    };
    let request = http::Request::new(endless());
    let client = service_fn(move |_: http::Request<Full<Bytes>>| {
        ready(Ok::<_, Infallible>(http::Response::new(endless())))
    });
    let layer = ModelRetryLayer::new().delivery(delivery);
    let error = if limit == "request" {
        layer.for_http().layer(client).oneshot(request).await.unwrap_err()
    } else {
        let call = layer.layer(client).oneshot(testing::request(Dialect::Chat, true).into());
        async { call.await?.into_reply().await }.await.unwrap_err()
    };
    assert_eq!(error.kind(), expected);
}
