use std::time::Duration;

use super::ModelAttempt;
use crate::{
    hook::{Backoff, Decision, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
};

/// For unattended work: retries transient failures for as long as `limit`, however many that takes.
///
/// Waits double from 1 s to a minute. [`ModelRetryLayer::patient`](crate::ModelRetryLayer::patient)
/// adds this policy and also accepts any wait that the server names within the limit.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let outage = std::iter::repeat_n(Turn::status(529), 15);
/// let provider = Provider::new(outage.chain([Turn::answer("Back")]));
/// let layer = ModelRetryLayer::new().policy(policy::patient(Duration::from_secs(30 * 60)));
///
/// let reply = layer.layer(provider).oneshot(request).await?.into_reply().await?;
/// assert_eq!(reply.text(), "Back");
/// # Ok(()) }
/// ```
pub fn patient(
    limit: Duration,
) -> impl RetryPolicy<ModelRequest, ModelResponse, ModelError> + Clone {
    Patient { limit }
}

#[derive(Clone)]
struct Patient {
    limit: Duration,
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Patient {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let Some(failure) = attempt.failure().filter(|failure| failure.is_transient()) else {
            return Verdict::Pass.into();
        };
        let backoff = Backoff::exponential(Duration::from_secs(1)).with_jitter();
        let wait = backoff.delay(attempt.retries()).max(attempt.wait());
        if attempt.elapsed().saturating_add(wait) > self.limit {
            return Verdict::Exhausted(failure.to_string().into()).into();
        }
        Retry::because(failure.to_string()).after(wait).into()
    }

    fn name(&self) -> &'static str {
        "patient"
    }
}
