use super::ModelAttempt;
use crate::{
    hook::{Decision, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
};

/// The outermost policy. It vetoes the retry of a request that is not safe to repeat.
pub(crate) struct OnlyIfUnsent;

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for OnlyIfUnsent {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let forbidden = matches!(attempt.verdict(), Verdict::Retry(_))
            && attempt.request().needs().only_if_unsent
            && !attempt.failure().is_some_and(ModelError::is_unsent);
        if forbidden { Verdict::Stop } else { Verdict::Pass }.into()
    }

    fn name(&self) -> &'static str {
        "repeat_if"
    }
}
