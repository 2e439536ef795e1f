//! One answer streams through a 503, a stall, an empty reply and a cut.

use std::{
    io::{self, Write},
    time::Duration,
};

use bytes::Bytes;
use futures::TryStreamExt;
use http_body_util::Full;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_retry_hook::{
    Delivery, Dialect, Event, RetryHookLayer, StallTimeoutLayer, TransportLayer,
    testing::{Provider, Turn},
};

const FIRST: &str = "The keeper climbed the stairs at dusk,";
const REST: &str = " lit the lamp, and every ship came home.";

fn main() -> Result<(), BoxError> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(ask())
}

async fn ask() -> Result<(), BoxError> {
    let script = [
        Turn::status(503),
        Turn::answer(FIRST).stall_after(0),
        Turn::answer(""),
        Turn::answer([FIRST, REST].concat()).cut_after(7),
        Turn::answer(REST),
    ];
    let ms = Duration::from_millis;
    let server = Provider::new(script.map(|turn| turn.pace(ms(60)))).serve().await?;

    let retry = RetryHookLayer::for_models()
        .retry_if_reply(|reply| reply.text().len() < 10)
        .times(2)
        .backoff(ms(200))
        .delivery(Delivery::Resume);
    let model = ServiceBuilder::new()
        .layer(retry)
        .layer(StallTimeoutLayer::new(ms(700)))
        .layer(TransportLayer::new())
        .service(Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>());

    let mut events = model.oneshot(server.request(Dialect::Chat, true).into()).await?.into_events();
    while let Some(event) = events.try_next().await? {
        if let Event::Text(text) = event {
            print!("{text}");
            io::stdout().flush()?;
        }
    }
    println!("\n");
    for attempt in events.history().records() {
        println!("attempt {}: {}", attempt.number(), attempt.reason().unwrap_or("accepted"));
    }
    Ok(())
}
