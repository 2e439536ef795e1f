use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::time::Instant;
use tracing::{Span, field::Empty};

use super::{
    attempts::Attempts,
    plan::{Plan, summarize},
};
use crate::{
    base::{duration, history::History, text},
    hook::{CallEvent, ResponseFuture},
    model::{
        ModelError, ModelRequest, ModelResponse,
        read::{CallLink, Erased},
    },
    stall::{Alarm, StallTimeout},
    wire::ErrorKind,
};

pub(super) type Outcome = Result<ModelResponse, ModelError>;

/// One model call: its hook, its deadline and its span. It outlives the release of a live answer.
pub(super) struct Call {
    pub(super) hook: ResponseFuture<Attempts, ModelRequest>,
    pub(super) link: Arc<CallLink>,
    pub(super) plan: Arc<Plan>,
    pub(super) span: Span,
    alarm: Alarm,
}

impl Call {
    pub(super) fn start(plan: Arc<Plan>, ready: Erased, request: ModelRequest) -> Self {
        let span = tracing::info_span!(
            target: "tower_retry_hook",
            "model_call",
            gen_ai.request.model = request.model().map(text::printable),
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            http.request.resend_count = Empty,
            "error.type" = Empty,
        );
        let (chain, limit) = (plan.chain.clone(), plan.values.call_timeout);
        let link = Arc::new(CallLink {
            deadline: (limit != duration::NEVER).then(|| duration::after(Instant::now(), limit)),
            on_output: (!chain.observers.is_empty()).then(|| {
                Box::new(move |attempt| chain.notify(CallEvent::Receiving { attempt })) as _
            }),
            ..CallLink::default()
        });
        let client = StallTimeout::new(ready, plan.clocks(&request), Some(link.control.clone()));
        let mut attempts = Attempts { client, plan: plan.clone(), link: link.clone() };
        let hook =
            span.in_scope(|| ResponseFuture::start(plan.chain.clone(), &mut attempts, request));
        Self { hook, link, plan, span, alarm: Alarm::default() }
    }

    /// Drives the hook to its next outcome, and writes the history on that.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        let _span = self.span.enter();
        let mut outcome = match (Pin::new(&mut self.hook).poll(cx), self.link.deadline) {
            (Poll::Ready(outcome), _) => outcome,
            (Poll::Pending, None) => return Poll::Pending,
            (Poll::Pending, Some(deadline)) => {
                ready!(self.alarm.poll_until(cx, Instant::now(), deadline));
                let limit = self.plan.values.call_timeout;
                let outcome = Err(ModelError::new(
                    ErrorKind::CallTimeout,
                    format!("the call took over {limit:?}"),
                ));
                self.hook.abort(&summarize(&outcome));
                outcome
            }
        };
        let history = self.hook.history();
        let error = match &mut outcome {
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
        self.record(history, kind.or(history.stop_reason().map(|_| ErrorKind::Rejected)));
        Poll::Ready(outcome)
    }

    fn record(&self, history: &History, failure: Option<ErrorKind>) {
        let (attempts, usage) = (self.hook.attempt(), history.usage());
        if history.attempts() < attempts {
            return;
        }
        self.span.record("http.request.resend_count", (attempts > 1).then(|| attempts - 1));
        self.span.record("error.type", failure.map(ErrorKind::as_str));
        if usage.total_tokens() > 0 {
            self.span.record("gen_ai.usage.input_tokens", usage.input_tokens());
            self.span.record("gen_ai.usage.output_tokens", usage.output_tokens());
        }
    }
}
