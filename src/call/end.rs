//! The end of a call: its history, its span, and a job that it leaves behind.

use super::{Call, Entry};
use crate::{
    base::history::StopReason,
    hook::OutcomeFacts,
    model::{
        ModelError, ModelResponse, Outcome,
        read::{Received, naming},
    },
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
        for open in self.open.take().into_iter().chain(self.hedge.take().map(|h| h.attempt)) {
            self.state.abandon(open.ticket, report);
        }
    }

    /// What the caller gets of a call that is over.
    pub(super) fn end(&mut self, received: Received) -> Outcome {
        let was_refused = received.job().is_some_and(|job| !job.can_rejoin());
        let mut outcome = received.outcome.map(|response| self.reject_if_objected_to(response));
        self.write_history(&mut outcome);
        match self.job.take() {
            Some(job) => outcome
                .and_then(ModelResponse::into_result)
                .map_err(|error| lose(job, error, was_refused)),
            None => outcome,
        }
    }

    fn reject_if_objected_to(&self, response: ModelResponse) -> ModelResponse {
        let history = self.state.history();
        let Some(reason) = history.objection().filter(|_| response.error().is_none()) else {
            return response;
        };
        if matches!(self.entry, Entry::Forwarded { pass_bad_samples: true, .. })
            && !self.may_be_judged()
            && history
                .records()
                .next_back()
                .is_some_and(|last| last.setting == Some("max_resamples"))
        {
            return response;
        }
        let mut error = ModelError::new(ErrorKind::Rejected, reason);
        error.0.history.clone_from(history);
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
        let (resends, usage) = (history.attempts().saturating_sub(1), history.usage());
        self.span
            .record("http.request.resend_count", (resends > 0).then_some(naming::count(resends)));
        self.span.record("error.type", kind.map(ErrorKind::as_str));
        if usage.total_tokens() > 0 {
            self.span.record("gen_ai.usage.input_tokens", naming::count(usage.input));
            self.span.record("gen_ai.usage.output_tokens", naming::count(usage.output));
        }
    }
}

/// Observers hear of a dropped call with the attempts that it had open.
impl Drop for Call {
    fn drop(&mut self) {
        if self.state.notifier().is_some() {
            self.abandon_all(&OutcomeFacts { outcome: "dropped", stop: None, usage: None });
        }
    }
}

/// The error of a call that has lost touch with its job, which a watcher may have `refused`.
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
