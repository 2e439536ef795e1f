use super::ModelAttempt;
use crate::{
    hook::{Decision, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
    wire::Background,
};

/// The outermost policy. It vetoes the retry of a request that is not safe to repeat, or
/// that may have started a job which cannot be rejoined.
pub(crate) struct OnlyIfUnsent;

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for OnlyIfUnsent {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let request = attempt.request();
        let is_refused = || {
            attempt
                .response()
                .is_some_and(|response| matches!(response.status().as_u16(), 400..500 | 503 | 529))
        };
        let may_have_begun =
            || request.profile().background == Background::NotRejoined && !is_refused();
        let forbidden = matches!(attempt.verdict(), Verdict::Retry(_))
            && (request.needs().only_if_unsent || may_have_begun())
            && !attempt.failure().is_some_and(ModelError::is_unsent);
        if forbidden { Verdict::Stop } else { Verdict::Pass }.into()
    }

    fn name(&self) -> &'static str {
        "repeat_if"
    }
}
