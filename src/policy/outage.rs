//! Policies that wait for longer than the defaults do.

use std::time::Duration;

use super::{ModelAttempt, attempt::BOUNDED_OTHERWISE};
use crate::{
    hook::{Backoff, Closure, PolicyExt, Retry, RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest},
    wire::ErrorKind,
};

/// For unattended work: retries transient failures for as long as `limit`, however many that takes.
///
/// Waits double from 1 s to a minute. To accept a longer one that the server names, raise the layer's
/// `max_wait` too.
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
pub fn patient(limit: Duration) -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    let backoff = Backoff::exponential(Duration::from_secs(1)).with_jitter();
    Closure::new("patient", move |attempt: &ModelAttempt<'_>| {
        let Some(failure) = attempt.failure().filter(|failure| failure.is_transient()) else {
            return Verdict::Pass;
        };
        let wait = backoff.delay(attempt.retries()).max(attempt.wait());
        if attempt.elapsed().saturating_add(wait) > limit {
            return Verdict::Exhausted(failure.to_string().into());
        }
        Retry::because(failure.to_string()).after(wait).into()
    })
    .times(BOUNDED_OTHERWISE)
}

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
pub fn throttled() -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    let decide = |attempt: &ModelAttempt<'_>| match attempt.failure() {
        Some(failure) if failure.kind() == ErrorKind::RateLimit && failure.is_transient() => {
            Retry::because(failure.to_string()).into()
        }
        _ => Verdict::Pass,
    };
    let backoff = Backoff::exponential(Duration::from_secs(4)).up_to(Duration::from_secs(240));
    Closure::new("throttled", decide).with_backoff(backoff).times(5)
}
