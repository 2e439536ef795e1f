//! Whether a request may be sent again. Retries, hedges and resumes all ask here.

use super::{Call, Entry};
use crate::{
    model::{ModelResponse, Outcome},
    wire::{ErrorKind, request::Effect},
};

impl Call {
    /// Whether sending the request twice has no effect beyond a second bill.
    pub(super) fn is_harmless(&self) -> bool {
        let request = &self.state.request;
        let is_known = match request.profile().effect {
            Effect::None => true,
            Effect::Unknown => matches!(self.entry, Entry::Chosen),
            Effect::Tools | Effect::Stores | Effect::Creates => false,
        };
        is_known
            || self.resolved.setup.repeat_if.as_ref().is_some_and(|allows| allows(request.head()))
    }

    /// Whether the attempt that ended in `outcome` is known to have done nothing.
    pub(super) fn did_nothing(&self, outcome: &Outcome) -> bool {
        use ErrorKind::{Auth, ContextOverflow, InvalidRequest, Overload, Quota, RateLimit};
        let failure = outcome.as_ref().map_or_else(Some, ModelResponse::error);
        let was_refused = failure.is_some_and(|error| match error.status().map(|s| s.as_u16()) {
            Some(200) => {
                matches!(error.kind(), RateLimit | Overload) && error.0.since_output.is_none()
            }
            Some(status) => matches!(status, 400..500 | 503 | 529),
            // A service that does not speak HTTP has no status, so the error's kind decides.
            None => matches!(
                error.kind(),
                RateLimit | Overload | Quota | Auth | InvalidRequest | ContextOverflow
            ),
        });
        let shows_no_act = failure.is_some_and(|error| error.0.shows_no_act)
            || outcome.as_ref().is_ok_and(|response| response.0.shows_no_act);
        failure.is_some_and(|error| error.is_unsent())
            || match self.state.request.profile().effect {
                Effect::Tools => was_refused || shows_no_act,
                Effect::Stores => {
                    was_refused && failure.is_some_and(|error| error.job_id().is_none())
                }
                _ => false,
            }
    }
}
