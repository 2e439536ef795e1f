use std::time::Duration;

use crate::{
    base::usage::Usage,
    hook::{Attempt, Decision, RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest, request::Plan},
    wire::{Offer, Reply},
};

/// An attempt of a model call. Each policy sees it once, when it has ended.
///
/// Its [`request`](Attempt::request) is the caller's own, also at a fallback.
pub type ModelAttempt<'a> = Attempt<'a, ModelRequest, Candidate, ModelError>;

impl<'a> ModelAttempt<'a> {
    /// What went wrong, if anything did: the error, or the failure that the response reports.
    pub fn failure(&self) -> Option<&'a ModelError> {
        self.result().as_ref().map_or_else(Some, |response| response.error())
    }

    /// The answer, if it is whole.
    ///
    /// If it was delivered live, the caller has its text already. To have a stream held back until
    /// it is accepted, use [`retry_if_reply`](super::retry_if_reply).
    pub fn reply(&self) -> Option<&'a Reply> {
        self.response()?.reply()
    }

    /// The wait that the server named, or else the time until its empty bucket is full again.
    ///
    /// That can be far longer than it takes for one request to fit, so it counts only if it is
    /// a minute or less, and leaves the call time to back off as well.
    pub(super) fn server_wait(&self) -> Option<Duration> {
        let failure = &self.failure()?.0.failure;
        let longest = Duration::from_secs(60).min(self.longest_wait() / 2);
        failure.wait.or(failure.refill.filter(|refill| *refill <= longest))
    }

    /// Names the target that the attempt went to, as [`ModelRequest::target_name`] does.
    pub fn target_name(&self) -> String {
        self.request().target_name()
    }

    /// The tools that the request offers.
    pub(super) fn offer(&self) -> Offer {
        let request = self.request();
        request.profile().shape.map(|dialect| dialect.offer(request.body())).unwrap_or_default()
    }

    /// The tokens that the provider reported for this attempt, whole or not.
    pub fn usage(&self) -> Option<Usage> {
        self.result().as_ref().map_or_else(|error| error.0.usage, |response| response.0.0.usage)
    }
}

/// The count of a policy that has a limit of another kind, so that `max_retries` leaves it alone.
pub(super) const BOUNDED_OTHERWISE: u32 = u32::MAX;

/// A ready-made policy from a `prepare` and a `decide`.
#[derive(Clone)]
pub(super) struct Prepared<P, D>(pub(super) &'static str, pub(super) P, pub(super) D);

impl<P, D> RetryPolicy<ModelRequest, Candidate, ModelError> for Prepared<P, D>
where
    P: Fn(&mut Plan) + Send + Sync,
    D: Fn(&ModelAttempt<'_>) -> Verdict<ModelRequest> + Send + Sync,
{
    fn prepare(&self, request: &mut ModelRequest) {
        (self.1)(request.ask());
    }

    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        (self.2)(attempt).into()
    }

    fn name(&self) -> &'static str {
        self.0
    }
}
