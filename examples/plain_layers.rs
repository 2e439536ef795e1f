//! The two plain layers in a stack built by hand, over a `Service<ModelRequest>` of your own.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_retry_hook::{
    Backoff, Dialect, ModelError, ModelRequest, ModelResponse, ReadReplyLayer, RetryHookLayer,
    StallTimeoutLayer,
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

    let retry = RetryHookLayer::<ModelRequest, ModelResponse, ModelError>::new()
        // `failure` covers error statuses, errors inside a 200, stalls and broken connections.
        .retry_if(|a| a.failure().is_some_and(|error| error.kind().is_transient()))
        .times(3)
        .with_backoff(Backoff::exponential(Duration::from_millis(100)))
        // This holds a stream back until it is whole, which `retry_if` cannot.
        .retry_if_reply(|reply| reply.text().len() < 10)
        .times(2);

    let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    let model = ServiceBuilder::new()
        .layer(retry)
        // Reads the provider's format, so that the closures see failures and answers.
        .layer(ReadReplyLayer::new())
        .layer(StallTimeoutLayer::new(Duration::from_millis(500)))
        // With nothing to add, write `.layer(TransportLayer::new()).service(client)` instead.
        .service_fn(move |request: ModelRequest| {
            client.request(http::Request::<Bytes>::from(request.bearer_auth("key")).map(Full::new))
        });

    let response = model.oneshot(server.request(Dialect::Chat, true).into()).await?;
    println!("{}", response.into_reply().await?.text());
    Ok(())
}
