use std::time::Duration;

use super::ModelAttempt;
use crate::{
    hook::{Backoff, Decision, Move, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
    route::Route,
    wire::ErrorKind,
};

/// For unattended work: retries transient failures for as long as `limit`, however many that takes.
///
/// Waits double from 1 s to a minute. [`ModelRetryLayer::patient`](crate::ModelRetryLayer::patient)
/// adds this policy and also accepts any wait that the server names within the limit.
///
/// With fallbacks, use the setting [`patience`](crate::ModelRetryLayer::patience). It is this policy
/// as a last resort, so it never delays one.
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
    Patient { limit, backoff, is_last_resort: false }
}

#[derive(Clone)]
pub(crate) struct Patient {
    limit: Duration,
    backoff: Backoff,
    /// It acts only where the call would otherwise end, and may wait for longer than `max_wait`.
    is_last_resort: bool,
}

impl Patient {
    pub(crate) fn as_last_resort(limit: Duration, backoff: Backoff) -> Self {
        Self { limit, backoff, is_last_resort: true }
    }

    /// The retry that comes when all others are spent, if there is time for one.
    fn last_resort(
        &self,
        attempt: &ModelAttempt<'_>,
        failure: &ModelError,
    ) -> Verdict<ModelRequest> {
        let goes_round = attempt.route.is_some_and(Route::has_next_round);
        let left = self.limit.saturating_sub(attempt.elapsed());
        match attempt.verdict() {
            Verdict::Stop => return Verdict::Pass,
            _ if !(failure.is_transient() || goes_round && is_the_targets_own(failure)) => {
                return Verdict::Pass;
            }
            // A round that it began ends with its time.
            Verdict::Retry(_) if attempt.retries() > 0 && left.is_zero() => return Verdict::Stop,
            Verdict::Retry(_) if attempt.wait() <= attempt.max_wait() => return Verdict::Pass,
            _ => {}
        }
        let asked_for = failure.retry_after().filter(|_| !goes_round).unwrap_or_default();
        if left <= asked_for {
            return if attempt.retries() > 0 { Verdict::Stop } else { Verdict::Pass };
        }
        let (retry, own) =
            (Retry::because(failure.to_string()), self.backoff.delay(attempt.retries()));
        let retry = if goes_round {
            retry.fresh().after(own.min(left)).moving(Move::NextRound)
        } else if attempt.wait().max(own) > left {
            // Only a fresh start is free of the other policies' backoff.
            retry.fresh().after(left)
        } else {
            retry.after(own)
        };
        retry.beyond_max_wait().into()
    }
}

/// Whether a failure that will not pass says nothing against the call's other targets.
fn is_the_targets_own(failure: &ModelError) -> bool {
    use ErrorKind::{Auth, Certificate, ContextOverflow, InvalidRequest, Quota};
    matches!(failure.kind(), Quota | Auth | Certificate | InvalidRequest | ContextOverflow)
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Patient {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let failure = match attempt.failure() {
            Some(failure) if self.is_last_resort => {
                return self.last_resort(attempt, failure).into();
            }
            Some(failure) if failure.is_transient() => failure,
            _ => return Verdict::Pass.into(),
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
