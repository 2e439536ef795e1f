//! The two layers over a `Service<ModelRequest>` of your own, which adds a key and calls hyper.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_retry_hook::{
    Dialect, ModelRequest, RetryHookLayer, StallTimeoutLayer,
    client::hyper_client,
    testing::{Provider, Turn},
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let script = [
        Turn::status(503),
        Turn::answer("Too late").stall_after(0),
        Turn::answer("Hm."),
        Turn::answer("Hello from a stack built by hand"),
    ];
    let server = Provider::new(script).serve().await?;

    let client = hyper_client();
    let model = ServiceBuilder::new()
        // The 503 and the stall are retried by default.
        .layer(
            RetryHookLayer::for_models().retry_if_reply(|reply| reply.text().len() < 10).times(2),
        )
        .layer(StallTimeoutLayer::new(Duration::from_millis(500)))
        // With nothing to add, write `.layer(TransportLayer::new()).service(client)` instead.
        .service_fn(move |request: ModelRequest| {
            client.request(http::Request::<Bytes>::from(request.bearer_auth("key")).map(Full::new))
        });

    let response = model.oneshot(server.request(Dialect::Chat, true).into()).await?;
    println!("{}", response.into_reply().await?.text());
    Ok(())
}
