use super::ModelAttempt;
use crate::{
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
};

/// Retries a failure that [is transient](ModelError::is_transient), up to 5 times.
///
/// A request that says that it is its client's own retry gets one, and a call that has been silent
/// for 30 minutes in all gets none.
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
            Some(failure) if failure.is_transient() && has_had_enough(attempt) => {
                Verdict::Exhausted(failure.to_string().into()).into()
            }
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

fn has_had_enough(attempt: &ModelAttempt<'_>) -> bool {
    attempt.route.is_some_and(|route| {
        let schedule = &route.schedule;
        schedule.silence_left().is_zero() || schedule.is_a_clients_retry && attempt.retries() > 0
    })
}
