use super::ModelAttempt;
use crate::{
    hook::{Decision, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
};

/// Vetoes every retry once a call's attempts have reported `limit` tokens, input and output.
///
/// Add it first, so that it outranks the other policies.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::answer("Not JSON").usage(400, 100)]);
/// let layer = ModelRetryLayer::new()
///     .policy(policy::stop_after_tokens(1200))
///     .policy(policy::parses_as::<Vec<u32>>());
///
/// let response = layer.layer(provider).oneshot(request).await?;
/// assert_eq!(response.history().usage().total_tokens(), 1500);
/// assert_eq!(response.history().stop_reason(), Some(StopReason::Vetoed));
/// # Ok(()) }
/// ```
pub fn stop_after_tokens(
    limit: u64,
) -> impl RetryPolicy<ModelRequest, ModelResponse, ModelError> + Clone {
    StopAfterTokens { limit }
}

#[derive(Clone)]
struct StopAfterTokens {
    limit: u64,
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for StopAfterTokens {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        // An attempt has usage only once it has ended, so none is counted twice.
        let tokens = attempt.usage().unwrap_or_default().total_tokens();
        let spent = attempt.with_state(|spent: &mut u64| {
            *spent = spent.saturating_add(tokens);
            *spent
        });
        if spent >= self.limit { Verdict::Stop } else { Verdict::Pass }.into()
    }

    fn name(&self) -> &'static str {
        "stop_after_tokens"
    }
}
