use std::time::Duration;

use super::ModelAttempt;
use crate::{
    hook::{Backoff, Decision, PolicyExt, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
    wire::ErrorKind,
};

/// Retries a rate limit, and nothing else, with long waits: 6 attempts, 4 s apart and doubling,
/// up to 240 s.
///
/// With more attempts, raise the layer's `max_wait` as well.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::status(429), Turn::status(429), Turn::answer("Hello")]);
/// let layer = ModelRetryLayer::new().policy(policy::throttled());
///
/// let response = layer.layer(provider).oneshot(request).await?;
/// let waits = response.history().records().filter_map(|record| record.wait());
/// assert_eq!(waits.map(|wait| wait.as_secs()).collect::<Vec<_>>(), [4, 8]);
/// # Ok(()) }
/// ```
pub fn throttled() -> impl RetryPolicy<ModelRequest, ModelResponse, ModelError> + Clone {
    let backoff = Backoff::exponential(Duration::from_secs(4)).up_to(Duration::from_secs(240));
    Throttled.with_backoff(backoff).times(5).named("throttled")
}

#[derive(Clone)]
struct Throttled;

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Throttled {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        match attempt.failure() {
            Some(failure) if failure.kind() == ErrorKind::RateLimit && failure.is_transient() => {
                Retry::because(failure.to_string()).into()
            }
            _ => Verdict::Pass.into(),
        }
    }
}
