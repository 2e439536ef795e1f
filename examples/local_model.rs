//! Over a model that does not speak HTTP, such as one in this process or behind a vendor's SDK.

use std::time::Duration;

use futures::{Stream, stream};
use serde_json::json;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_retry_hook::{ModelRequest, PolicyExt, RetryHookLayer, StallTimeoutLayer, policy};

/// A stand-in. Its large model does not load, and its small one writes JSON only when corrected.
async fn generate(request: ModelRequest) -> Result<impl Stream<Item = &'static str>, BoxError> {
    match (request.model(), request.messages().len()) {
        (Some("large"), _) => Err("failed to load the model: out of memory".into()),
        (_, 1) => Ok(stream::iter(["Two, ", "three and five."])),
        _ => Ok(stream::iter(["[2, 3", ", 5]"])),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let model = ServiceBuilder::new()
        .layer(
            RetryHookLayer::for_models()
                .policy(policy::fallback(["small"]))
                .policy(policy::parses_as::<Vec<u32>>().with_feedback().times(2)),
        )
        .layer(StallTimeoutLayer::new(Duration::from_secs(30)).for_streams())
        .service_fn(generate);

    let messages = json!([{"role": "user", "content": "List three primes in JSON."}]);
    let request = ModelRequest::chat(&json!({"model": "large", "messages": messages}))?;
    let reply = model.oneshot(request).await?.into_reply().await?;

    for attempt in reply.history().records() {
        println!("attempt {}: {}", attempt.number(), attempt.reason().unwrap_or("accepted"));
    }
    println!("{:?}", reply.parse::<Vec<u32>>()?);
    Ok(())
}
