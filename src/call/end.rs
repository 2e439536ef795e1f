//! The end of a call: its history, its span, and a job that it leaves behind.

use super::{Call, Entry, state::HomeFailure};
use crate::{
    base::history::{Record, StopReason},
    hook::{Objection, OutcomeFacts},
    model::{
        ModelError, ModelRequest, ModelResponse, Outcome,
        read::{Reader, Received, naming},
    },
    route::{Evidence, SILENT},
    wire::{ErrorKind, Failure},
};

impl Call {
    /// Ends the attempts that are open at the deadline.
    pub(super) fn time_out(&mut self, mut late: Failure) -> ModelError {
        if let Some(reason) = self.waits_for {
            late.message += &format!(", and was waiting since {reason}");
        }
        let error = ModelError::raw(late);
        self.abandon_all(&report(&Err(error.clone())));
        self.state.finish(Some(StopReason::CallTimeout));
        error
    }

    fn abandon_all(&mut self, report: &OutcomeFacts) {
        if let Some(open) = self.open.take() {
            self.state.abandon(open.ticket, report);
            let silence = open.ticket.sent.elapsed();
            if silence >= SILENT && open.facts.first_output.get().is_none() {
                self.learn(open.permit, Evidence::Stalled(silence), &self.state.request);
            }
        }
        if let Some(hedge) = self.hedge.take() {
            self.state.abandon(hedge.attempt.ticket, report);
        }
    }

    /// Closes the connection of an attempt that is being retried, and returns the reader of its job.
    /// It was made with `request`, at the target in that `place`.
    pub(super) fn put_aside(
        &mut self,
        received: Received,
        request: ModelRequest,
        place: usize,
    ) -> Option<Box<Reader>> {
        let (mut outcome, job) = received.hang_up();
        outcome.iter_mut().for_each(ModelResponse::hang_up);
        let objection = self.objection.take();
        if self.state.history().records().next_back().and_then(Record::policy) == Some("repair") {
            self.first_refusal.get_or_insert(Box::new((outcome, request)));
            return job;
        } else if place != self.route.schedule.current() {
            outcome = self.without_repairs(outcome);
        }
        if self.route.schedule.is_home(place) && self.route.has_fallbacks() {
            self.home_failure = Some(Box::new(HomeFailure { outcome, objection }));
        }
        job
    }

    /// Takes the `last` outcome at a target. If repairs were tried there and did not help, it
    /// undoes them and returns the refusal of the unrepaired request.
    fn without_repairs(&mut self, last: Outcome) -> Outcome {
        let failure = last.as_ref().map_or_else(Some, ModelResponse::error);
        let is_refused =
            failure.is_some_and(|e| e.0.failure.refusal.is_some() && !e.is_transient());
        let Some(first) = self.first_refusal.take().filter(|_| is_refused) else { return last };
        let (refusal, request) = *first;
        self.state.request.undo_repairs(&request);
        refusal
    }

    /// The outcome for the caller, once the call is over.
    pub(super) fn end(&mut self, received: Received) -> Outcome {
        let was_refused = received.job().is_some_and(|job| !job.can_rejoin());
        let (outcome, objection) = match self.home_failure.take() {
            Some(home) if self.ends_with_homes_failure(&received) => (home.outcome, home.objection),
            _ => (self.without_repairs(received.outcome), self.objection.take()),
        };
        let mut outcome = outcome.map(|response| match objection {
            Some(objection) if response.error().is_none() => self.reject(response, &objection),
            _ => response,
        });
        self.write_history(&mut outcome);
        if let Ok(response) = &mut outcome {
            self.resolved.setup.stored.note(response, self.first_id.as_deref());
        }
        match self.job.take() {
            Some(job) => outcome
                .and_then(ModelResponse::into_result)
                .map_err(|error| lose(job, error, was_refused)),
            None => outcome,
        }
    }

    fn ends_with_homes_failure(&self, last: &Received) -> bool {
        let schedule = &self.route.schedule;
        let is_late = last.outcome.as_ref().is_err_and(|e| e.kind() == ErrorKind::CallTimeout);
        self.state.history().stop.is_some()
            && self.job.is_none()
            && !schedule.is_at_home()
            && (!is_late || schedule.is_done_with_home())
    }

    fn reject(&self, response: ModelResponse, objection: &Objection) -> ModelResponse {
        if matches!(self.entry, Entry::Forwarded { pass_bad_samples: true, .. })
            && !self.may_be_judged()
            && objection.setting == Some("max_resamples")
        {
            return response;
        }
        let mut error = ModelError::new(ErrorKind::Rejected, &objection.reason);
        error.0.history.clone_from(self.state.history());
        response.into_rejected(error)
    }

    fn write_history(&self, outcome: &mut Outcome) {
        let history = self.state.history();
        let error = match outcome {
            Ok(response) => {
                response.0.history.clone_from(history);
                response.0.error.as_mut()
            }
            Err(error) => Some(error),
        };
        let kind = error.map(|error| {
            error.0.history.clone_from(history);
            error.kind()
        });
        let resends = history.attempts().saturating_sub(1);
        let usage = history.usage();
        self.span
            .record("http.request.resend_count", (resends > 0).then_some(naming::count(resends)));
        self.span.record("error.type", kind.map(ErrorKind::as_str));
        if usage.total_tokens() > 0 {
            self.span.record("gen_ai.usage.input_tokens", naming::count(usage.input));
            self.span.record("gen_ai.usage.output_tokens", naming::count(usage.output));
        }
    }
}

/// Observers and `Health` hear of a dropped call with the attempts that it had open.
impl Drop for Call {
    fn drop(&mut self) {
        if self.state.notifier().is_some() || self.resolved.health.is_some() {
            self.abandon_all(&OutcomeFacts { outcome: "dropped", stop: None, usage: None });
        }
    }
}

/// The error for a call that can no longer read its background job. `refused` means that a watcher
/// rejected the job's output.
fn lose(job: String, mut error: ModelError, refused: bool) -> ModelError {
    if !refused && !matches!(error.kind(), ErrorKind::CallTimeout | ErrorKind::Rejected) {
        let message = format!("the job was not rejoined ({}: {})", error.kind(), error.message());
        error = error.cannot_resume(message);
    }
    error.0.job = Some(job);
    // A retry from above would start a second job.
    error.0.failure.should_retry = Some(false);
    error
}

pub(super) fn report(outcome: &Outcome) -> OutcomeFacts {
    let (kind, usage) = match outcome {
        Ok(response) => (response.error().map(ModelError::kind), response.0.usage),
        Err(error) => (Some(error.kind()), error.0.usage),
    };
    let stop = kind.map(|kind| match kind {
        ErrorKind::CallTimeout => StopReason::CallTimeout,
        _ => StopReason::NotRetryable,
    });
    OutcomeFacts { outcome: kind.map_or("ok", ErrorKind::as_str), stop, usage }
}
