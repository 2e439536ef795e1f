use std::time::Instant;

use http_body_util::Full;
use tokio::task::JoinSet;
use tower::{Layer, ServiceExt};
use tower_retry_hook::{Dialect, ModelRetryLayer};

use crate::common::{
    loopback::{Server, client},
    median, peer, row,
    work::{SAMPLES, count_texts},
};

const STREAMS: usize = 1000;
const EVENTS: usize = 200;

/// Events a second over all streams.
async fn rate<F: Future<Output = usize> + Send + 'static>(stream: impl Fn() -> F) -> f64 {
    let start = Instant::now();
    let streams: JoinSet<_> = (0..STREAMS).map(|_| stream()).collect();
    assert_eq!(streams.join_all().await.into_iter().sum::<usize>(), STREAMS * EVENTS);
    (STREAMS * EVENTS) as f64 / start.elapsed().as_secs_f64()
}

pub async fn report() {
    let (ours, peer) = compare(peer::with_structs(Dialect::Chat)).await;
    let target = ("0.65x or more", ours >= 0.65 * peer);
    row("1,000 streams, events a second, beside structs", ours, Some(peer), Some(target));
    let (ours, peer) = compare(peer::with_value(SAMPLES[0].2)).await;
    let target = ("1x or more", ours >= peer);
    row("1,000 streams, events a second, beside Value", ours, Some(peer), Some(target));
}

/// Our rate, and that of hyper with `sse-stream` and `has_text`, in the median of interleaved pairs.
async fn compare(has_text: impl Fn(&str) -> bool + Clone + Send + 'static) -> (f64, f64) {
    let (server, client) = (Server::start(EVENTS, true), client());
    let model = ModelRetryLayer::new().layer(client.clone());
    let ours = || {
        let response = model.clone().oneshot(server.request().into());
        async { count_texts(response.await.unwrap()).await }
    };
    let peer = || {
        let (response, has_text) =
            (client.request(server.request().map(Full::new)), has_text.clone());
        async move { peer::count_texts(response.await.unwrap().into_body(), has_text).await }
    };
    // The first round opens the connections.
    rate(peer).await;
    let mut pairs = Vec::new();
    for _ in 0..21 {
        pairs.push((rate(ours).await, rate(peer).await));
    }
    median(pairs)
}
