//! The parts that a call's exit makes the caller's outcome from.

use crate::{
    base::history::StopReason,
    model::{Candidate, ModelError, ModelRequest, ModelResponse, Outcome, failure_of},
    route::{Schedule, aim},
    wire::ErrorKind,
};

/// The failures of earlier attempts that the caller may get, if it has had no output.
#[derive(Default)]
pub(super) struct Discarded {
    /// The last one at the request's own target. Agents act on it: they shorten their context, or
    /// retry. A fallback's would mislead them.
    at_home: Option<Outcome>,
    /// The refusal that began the repairs at the target in that place, and the request before them.
    first_refusal: Option<(usize, Outcome, ModelRequest)>,
}

impl Discarded {
    /// Takes the `outcome` at the current target, before the call goes `to` the next. A policy's edit
    /// has made `request` of what it was `before`.
    pub(super) fn add(
        &mut self,
        mut outcome: Outcome,
        schedule: &Schedule,
        to: usize,
        before: &ModelRequest,
        request: &mut ModelRequest,
    ) {
        outcome.iter_mut().for_each(ModelResponse::hang_up);
        let here = schedule.current();
        self.first_refusal.take_if(|(place, ..)| *place != here);
        if aim::was_repaired(before, request) {
            self.first_refusal.get_or_insert((here, outcome, before.clone()));
            return;
        } else if to != here {
            outcome = self.without_repairs(outcome, here, request);
        }
        if schedule.is_at_home() && request.has_fallbacks {
            self.at_home = Some(outcome);
        }
    }

    /// The failure at the request's own target, even if the `last` one was at a fallback.
    pub(super) fn final_outcome(
        mut self,
        last: Outcome,
        schedule: &Schedule,
        request: &mut ModelRequest,
    ) -> Outcome {
        let last = self.without_repairs(last, schedule.current(), request);
        self.at_home.filter(|_| !schedule.is_at_home()).unwrap_or(last)
    }

    /// Takes the `last` outcome at a target. If repairs were tried there and did not help, it
    /// undoes them and returns the refusal of the unrepaired request.
    fn without_repairs(&mut self, last: Outcome, at: usize, request: &mut ModelRequest) -> Outcome {
        let is_refused =
            failure_of(&last).is_some_and(|e| e.0.failure.refusal.is_some() && !e.is_transient());
        let first = self.first_refusal.take().filter(|(place, ..)| is_refused && *place == at);
        let Some((_, refusal, unrepaired)) = first else { return last };
        request.memory_mut().repairs.clone_from(&unrepaired.memory().repairs);
        refusal
    }
}

/// The outcome after its vote. An answer with an `objection` can never again be read as a success.
pub(super) fn judged(result: Result<Candidate, ModelError>, objection: Option<String>) -> Outcome {
    result.map(|Candidate(response)| match objection {
        Some(why) if response.error().is_none() => response.into_rejected(&why),
        _ => response,
    })
}

/// Changes the error, or the failure that the response reports.
pub(super) fn with_failure(outcome: Outcome, change: impl Fn(ModelError) -> ModelError) -> Outcome {
    let mut response = outcome.map_err(&change)?;
    response.0.error = response.0.error.take().map(change);
    Ok(response)
}

/// The error for a call that can no longer read its background job.
pub(super) fn lose_job(last: Outcome, job: String, stop: StopReason) -> Outcome {
    last.and_then(ModelResponse::into_result).map_err(|mut error| {
        // `Delivered` means that a watcher refused the job's output, and its error says more.
        if stop != StopReason::Delivered && error.kind() != ErrorKind::CallTimeout {
            let message =
                format!("the job was not rejoined ({}: {})", error.kind(), error.message());
            error = error.cannot_resume(message);
        }
        error.0.job = Some(job);
        error.after_acting()
    })
}

/// Fails an answer that is not in its dialect, if a judge or a closure may have passed it unseen.
pub(super) fn fail_if_unread(response: ModelResponse, may_be_judged: bool) -> Outcome {
    if may_be_judged && response.is_unread() && response.request().dialect().is_some() {
        let message = "the answer is compressed or not in its dialect, so no policy could judge it";
        let mut error = ModelError::new(ErrorKind::UnknownFormat, message);
        error.0.status = Some(response.status());
        return Err(error);
    }
    Ok(response)
}
