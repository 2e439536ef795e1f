use std::time::Duration;

use tokio::time::Instant;

use super::ModelAttempt;
use crate::{
    hook::{Backoff, Decision, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
    route::Wanted,
};

/// For unattended work: retries transient failures for as long as `limit`, however many that takes.
///
/// Waits double from 1 s to a minute. [`ModelRetryLayer::patient`](crate::ModelRetryLayer::patient)
/// adds this policy and also accepts any wait that the server names within the limit.
///
/// With fallbacks, use the setting [`patience`](crate::ModelRetryLayer::patience). It is a last
/// resort, and only for failures that cost nothing.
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
    let backoff = Backoff::exponential(Duration::from_secs(1)).with_jitter();
    Patient { limit, backoff }
}

#[derive(Clone)]
struct Patient {
    limit: Duration,
    backoff: Backoff,
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Patient {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let Some(failure) = attempt.failure().filter(|failure| failure.is_transient()) else {
            return Verdict::Pass.into();
        };
        let wait = self.backoff.delay(attempt.retries()).max(attempt.wait());
        if attempt.elapsed().saturating_add(wait) > self.limit {
            return Verdict::Exhausted(failure.to_string().into()).into();
        }
        Retry::because(failure.to_string()).after(wait).into()
    }

    fn name(&self) -> &'static str {
        "patient"
    }
}

/// The setting `patience`. It acts only where the call would otherwise end.
pub(crate) struct Patience(pub(crate) Duration);

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Patience {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let Some((route, (Wanted::Spent, why))) = attempt.route.zip(attempt.wanted()) else {
            return Verdict::Pass.into();
        };
        let left = self.0.saturating_sub(attempt.elapsed());
        let may_go = |to| route.may_go(to, attempt.request());
        match route.schedule.wait_out(left, Instant::now(), may_go) {
            Some(step) => Retry::because(why).taking(step).beyond_max_wait().into(),
            // Reporting `Exhausted` makes the error name this setting.
            None if attempt.retries() > 0 && left.is_zero() => Verdict::Stop.into(),
            None => Verdict::Pass.into(),
        }
    }

    fn name(&self) -> &'static str {
        "patient"
    }
}
