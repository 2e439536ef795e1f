use super::ModelAttempt;
use crate::{
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
};

/// Retries a failure that [is transient](ModelError::is_transient), up to 5 times.
///
/// It is one of the defaults. It has no wait of its own: that comes from
/// [`failure_backoff`](super::failure_backoff) and [`server_wait`](super::server_wait).
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::status(503), Turn::reset(), Turn::answer("Hello")]);
/// let layer = ModelRetryLayer::new().without_defaults().policy(policy::transient().times(2));
///
/// let reply = layer.layer(provider).oneshot(request).await?.into_reply().await?;
/// assert_eq!(reply.text(), "Hello");
/// # Ok(()) }
/// ```
pub fn transient() -> impl RetryPolicy<ModelRequest, ModelResponse, ModelError> + Clone {
    Transient
}

#[derive(Clone)]
struct Transient;

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Transient {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        match attempt.failure() {
            Some(failure) if failure.is_transient() => Retry::because(failure.to_string()).into(),
            _ => Verdict::Pass.into(),
        }
    }

    fn max_retries(&self) -> Option<u32> {
        Some(5)
    }

    fn name(&self) -> &'static str {
        "transient"
    }
}
