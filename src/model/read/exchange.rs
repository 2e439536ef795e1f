//! What the reading of one attempt depends on, and how its failures become errors.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use http::StatusCode;
use tokio::time::Instant;
use tracing::{Span, field::Empty};

use crate::{
    base::{BoxError, lock, text, usage::Usage},
    model::{Delivery, ModelError, ModelRequest},
    stall::{Clock, Control, Stalled},
    wire::{ErrorKind, Failure, classify},
};

type Rule = Arc<dyn Fn(&ModelError) -> Option<ErrorKind> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) no_output: Duration,
    pub(crate) finish: Duration,
    pub(crate) max_event: usize,
    pub(crate) max_held: usize,
    pub(crate) delivery: Option<Delivery>,
    pub(crate) rules: Vec<Rule>,
}

impl Settings {
    pub(crate) const DEFAULT: Self = Self {
        no_output: Duration::from_secs(600),
        finish: Duration::from_secs(2),
        max_event: 32 << 20,
        max_held: 64 << 20,
        delivery: None,
        rules: Vec::new(),
    };

    /// How long to read on once the answer has ended.
    pub(super) fn closing(&self) -> Duration {
        self.finish.min(self.no_output)
    }
}

/// What the attempts of one call share.
#[derive(Default)]
pub(crate) struct CallLink {
    pub(crate) control: Arc<Control>,
    pub(crate) deadline: Option<Instant>,
    /// Told, with the attempt's number, that output is arriving.
    pub(crate) on_output: Option<Box<dyn Fn(u32) + Send + Sync>>,
    /// Set while the call resumes: all the text that the caller has.
    pub(crate) resume_from: Mutex<Option<Arc<str>>>,
    pub(crate) sent: AtomicU32,
}

/// One attempt.
#[derive(Clone)]
pub(crate) struct Exchange {
    pub(crate) request: ModelRequest,
    pub(crate) settings: Arc<Settings>,
    pub(super) call: Arc<CallLink>,
    pub(super) span: Span,
    pub(super) status: Option<StatusCode>,
    pub(super) continuing: bool,
    number: u32,
    reported: Option<Instant>,
}

impl Exchange {
    pub(crate) fn new(request: ModelRequest, settings: Arc<Settings>, call: Arc<CallLink>) -> Self {
        let earlier = call.sent.fetch_add(1, Relaxed);
        let span = tracing::info_span!(
            target: "tower_retry_hook",
            "attempt",
            otel.kind = "client",
            gen_ai.request.model = request.model().map(text::printable),
            server.address = request.uri().host(),
            http.request.resend_count = (earlier > 0).then_some(earlier),
            http.response.status_code = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            "error.type" = Empty,
        );
        let continuing = lock(&call.resume_from).is_some();
        let number = earlier.saturating_add(1);
        Self { request, settings, call, span, status: None, continuing, number, reported: None }
    }

    pub(super) fn delivery(&self) -> Delivery {
        self.request.delivery(self.settings.delivery)
    }

    /// Reports that output is arriving, often enough for a status line and no more.
    #[inline]
    pub(super) fn report_output(&mut self) {
        let Some(on_output) = &self.call.on_output else { return };
        let now = Instant::now();
        if self.reported.is_none_or(|last| now - last >= Duration::from_millis(250)) {
            self.reported = Some(now);
            on_output(self.number);
        }
    }

    pub(super) fn record_usage(&self, usage: Option<Usage>) {
        self.span.record("gen_ai.usage.input_tokens", usage.map(|usage| usage.input));
        self.span.record("gen_ai.usage.output_tokens", usage.map(|usage| usage.output));
    }

    pub(super) fn fail(&self, failure: Failure) -> ModelError {
        self.adopt(self.redacted(failure))
    }

    /// Classifies an error of the client below, or of its body.
    pub(super) fn fail_below(&self, error: BoxError) -> ModelError {
        let error = match error.downcast::<ModelError>() {
            Ok(error) => return self.adopt(*error),
            Err(error) => error,
        };
        let stalled = classify::causes(&*error).find_map(|cause| cause.downcast_ref::<Stalled>());
        let failure = match stalled {
            Some(stalled) => {
                let no_output = stalled.clock() == Clock::NoOutput;
                let setting = if no_output { "no_output_timeout" } else { "stall_timeout" };
                Failure::new(ErrorKind::Stall, format!("{stalled} (see `{setting}`)"))
            }
            None => classify::transport(&*error, self.status.is_some()),
        };
        self.adopt(self.redacted(failure).caused_by(error))
    }

    /// Makes `error` this attempt's, and lets the user's rules overrule its kind.
    pub(super) fn adopt(&self, mut error: ModelError) -> ModelError {
        error.0.status = error.0.status.or(self.status);
        if let Some(kind) = self.settings.rules.iter().find_map(|rule| rule(&error)) {
            (error.0.failure.kind, error.0.failure.should_retry) = (kind, None);
        }
        self.span.record("error.type", error.kind().as_str());
        error
    }

    fn redacted(&self, mut failure: Failure) -> ModelError {
        failure.message = self.request.redact(text::truncate(&failure.message, 64 << 10));
        failure.code = failure.code.map(|code| self.request.redact(&code));
        ModelError::from_failure(failure)
    }
}

/// The error for a client that failed to get ready.
pub(crate) fn not_ready(error: BoxError) -> ModelError {
    let failure = Failure { unsent: true, ..classify::transport(&*error, false) };
    ModelError::from_failure(failure).caused_by(error)
}
