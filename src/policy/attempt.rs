use std::time::Duration;

use crate::{
    base::usage::Usage,
    hook::{Attempt, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
    route::Wanted,
    wire::Reply,
};

/// An attempt of a model call.
///
/// A live stream is shown to the policies twice under one number: at its first output, when a
/// retry is still unseen, and at its end.
pub type ModelAttempt<'a> = Attempt<'a, ModelRequest, ModelResponse, ModelError>;

impl<'a> ModelAttempt<'a> {
    /// What went wrong, if anything did: the error, or the failure that the response reports.
    pub fn failure(&self) -> Option<&'a ModelError> {
        self.result().as_ref().map_or_else(Some, ModelResponse::error)
    }

    /// The answer, if it is whole.
    ///
    /// At a live stream's first output there is none yet: it comes with the vote at the end. To have
    /// the stream held back until then, use [`retry_if_reply`](super::retry_if_reply).
    pub fn reply(&self) -> Option<&'a Reply> {
        self.response()?.reply()
    }

    /// The wait that the server named, or else the time until its empty bucket is full again.
    ///
    /// That can be far longer than it takes for one request to fit, so it counts only if it is
    /// short, and leaves the call time to back off as well.
    pub(super) fn server_wait(&self) -> Option<Duration> {
        let failure = &self.failure()?.0.failure;
        let longest = Duration::from_secs(60).min(self.longest_wait() / 2);
        failure.wait.or(failure.refill.filter(|refill| *refill <= longest))
    }

    /// What the policies so far want at the current target, and why. `None` if the call should not
    /// move: the answer is good, a policy has stopped the call, or a retry will edit the request.
    pub(super) fn wanted(&self) -> Option<(Wanted, String)> {
        Some(match self.verdict() {
            Verdict::Stop => return None,
            Verdict::Exhausted(reason) => (Wanted::Spent, reason.to_string()),
            Verdict::Retry(retry) if self.wait() > self.longest_wait() => {
                (Wanted::Spent, retry.reason().to_owned())
            }
            Verdict::Retry(retry) if retry.changes_the_request() => return None,
            Verdict::Retry(retry) => (Wanted::RetryAfter(self.wait()), retry.reason().to_owned()),
            _ => (Wanted::Nothing, self.failure()?.to_string()),
        })
    }

    /// The tokens that the provider reported for this attempt, whole or not.
    pub fn usage(&self) -> Option<Usage> {
        self.result().as_ref().map_or_else(|error| error.0.usage, |response| response.0.usage)
    }
}
