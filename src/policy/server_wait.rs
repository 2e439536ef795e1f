use std::time::Duration;

use super::ModelAttempt;
use crate::{
    hook::{Decision, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
};

/// Makes the wait that a server names a floor under any retry. It is one of the defaults.
///
/// On a 429 that names none, it takes the reset time of the bucket that is empty, if that is short.
///
/// It adds up to a fifth at random, so that callers who were told the same do not all come back
/// together. That never takes a wait past what the layer's limits allow.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::status(429).header("retry-after", "30"), Turn::answer("Hi")]);
/// let layer = ModelRetryLayer::new()
///     .without_defaults()
///     .retry_if(|a| a.failure().is_some())
///     .policy(policy::server_wait());
///
/// let start = tokio::time::Instant::now();
/// layer.layer(provider).oneshot(request).await?;
/// assert!((30..=36).contains(&start.elapsed().as_secs()));
/// # Ok(()) }
/// ```
pub fn server_wait() -> impl RetryPolicy<ModelRequest, ModelResponse, ModelError> + Clone {
    ServerWait
}

#[derive(Clone)]
struct ServerWait;

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for ServerWait {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let Some(wait) = attempt.server_wait() else {
            return Verdict::Pass.into();
        };
        let room = (wait / 5).min(attempt.longest_wait().saturating_sub(wait));
        let jitter = Duration::from_secs_f64(room.as_secs_f64() * fastrand::f64()).min(room);
        Verdict::NotBefore(wait.saturating_add(jitter)).into()
    }

    fn name(&self) -> &'static str {
        "server_wait"
    }
}
