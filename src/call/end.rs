//! The end of a call: its history, its span, and a job that it leaves behind.

use super::Call;
use crate::{
    base::history::StopReason,
    hook::OutcomeFacts,
    model::{
        ModelError, ModelResponse, Outcome,
        read::{Received, Running, naming},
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
    pub(super) fn end(&mut self, mut received: Received) -> Outcome {
        self.write_history(&mut received.outcome);
        match self.job.take() {
            Some(job) => lose(job, received),
            None => received.into_outcome(),
        }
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
        let kind = kind.or(history.stop_reason().map(|_| ErrorKind::Rejected));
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

/// The end of a call that has lost touch with its job.
fn lose(job: String, received: Received) -> Outcome {
    let was_refused =
        matches!(&received.running, Running::Answer(job) | Running::Job(job) if !job.can_rejoin());
    let mut error = match received.into_outcome().and_then(ModelResponse::into_result) {
        Ok(response) => return Ok(response),
        Err(error)
            if was_refused
                || matches!(error.kind(), ErrorKind::CallTimeout | ErrorKind::Rejected) =>
        {
            error
        }
        Err(error) => {
            let message =
                format!("the job was not rejoined ({}: {})", error.kind(), error.message());
            error.cannot_resume(message)
        }
    };
    error.0.job = Some(job);
    Err(error)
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
