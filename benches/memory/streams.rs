use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full};
use tower::{Layer, ServiceExt};
use tower_retry_hook::{Dialect, ModelRetryLayer};

use crate::{
    common::{
        loopback::{Server, client},
        row, runtime,
        work::{SAMPLES, event, respond},
    },
    heap,
};

const STREAMS: usize = 10_000;
const EVENTS: usize = 20;

/// The heap of each of many streams that have had some events, and wait for more.
fn each<T, F: Future<Output = T>>(open: impl Fn(http::Request<bytes::Bytes>) -> F) -> f64 {
    let server = Server::start(EVENTS, false);
    runtime().block_on(async {
        let before = heap();
        let opening = stream::repeat_with(|| open(server.request())).take(STREAMS);
        let streams: Vec<_> = opening.buffer_unordered(100).collect().await;
        (heap() - before) / streams.len() as f64
    })
}

/// Reads all the events, and waits once more, so that every timer is set.
async fn read<B: http_body::Body<Data = bytes::Bytes, Error: std::fmt::Debug> + Unpin>(
    mut body: B,
) -> B {
    let mut left = 250 * EVENTS;
    while left > 0 {
        left -= body.frame().await.unwrap().unwrap().data_ref().unwrap().len();
    }
    assert!(futures::poll!(body.frame()).is_pending());
    body
}

pub fn report() {
    let (bare, model) = (client(), ModelRetryLayer::new().layer(client()));
    let peer = each(|request| async {
        read(bare.request(request.map(Full::new)).await.unwrap().into_body()).await
    });
    let ours = each(|request| async {
        read(model.clone().oneshot(request.into()).await.unwrap().into_http().into_body()).await
    });
    row(
        "open stream of 10,000, heap bytes",
        ours.round(),
        Some(peer.round()),
        Some(("at most 4.5 KiB more", ours - peer <= 4608.0)),
    );

    let [early, late] = runtime().block_on(async {
        let before = heap();
        let chunks = std::iter::repeat(event(SAMPLES[0].1));
        let mut events = respond(ModelRetryLayer::new(), Dialect::Chat, move |_| chunks.clone())
            .await
            .into_events();
        assert_eq!(events.by_ref().take(1000).count().await, 1000);
        let early = heap() - before;
        assert_eq!(events.by_ref().take(1_000_000).count().await, 1_000_000);
        [early, heap() - before]
    });
    row(
        "stream after a million events beside 1,000, heap bytes",
        late,
        Some(early),
        Some(("flat", late <= early)),
    );
}
