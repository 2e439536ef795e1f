use std::{
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use http::{HeaderName, StatusCode, response::Parts};
use tokio::time::Instant;
use tracing::{Span, field::Empty};

use super::{Form, ReadSettings, naming};
use crate::{
    base::{BoxError, history::AttemptFacts, text, usage::Usage},
    model::{Deadline, Delivery, ModelError, ModelRequest, request::Plan},
    wire::{Background, Failure},
};

static REQUEST_IDS: [HeaderName; 4] = [
    HeaderName::from_static("x-request-id"),
    HeaderName::from_static("request-id"),
    HeaderName::from_static("x-amzn-requestid"),
    HeaderName::from_static("apim-request-id"),
];

/// The first head of a call that announced a stream, with its request.
pub(crate) type FirstHead = OnceLock<(Parts, ModelRequest)>;

/// One attempt: what reading it depends on, and how its failures become errors.
#[derive(Clone)]
pub(crate) struct Exchange {
    pub(crate) request: ModelRequest,
    pub(crate) plan: Plan,
    pub(crate) settings: Arc<ReadSettings>,
    pub(crate) deadline: Deadline,
    /// How many earlier attempts at this target stalled.
    pub(crate) stalls: u8,
    /// How much longer the call may be silent.
    pub(crate) silence_left: Duration,
    /// The caller is reading already, and this attempt continues what it has.
    pub(crate) continuing: bool,
    /// Told that output is arriving.
    pub(crate) on_output: Option<Arc<dyn Fn() + Send + Sync>>,
    /// When the attempt was sent, and its part of the history.
    pub(crate) facts: Option<(Instant, Arc<AttemptFacts>)>,
    /// Receives a stream's head early, so that keep-alive can send it before the answer.
    pub(crate) first_head: Weak<FirstHead>,
    pub(super) span: Span,
    pub(super) status: Option<StatusCode>,
    reported: Option<Instant>,
}

impl Exchange {
    pub(crate) fn new(
        request: ModelRequest,
        plan: Plan,
        settings: Arc<ReadSettings>,
        number: u32,
    ) -> Self {
        let span = tracing::info_span!(
            target: "tower_retry_hook",
            "attempt",
            otel.kind = "client",
            gen_ai.operation.name = naming::operation(&request),
            gen_ai.provider.name = naming::provider(&request),
            gen_ai.request.model = request.model().map(text::printable),
            server.address = request.uri().host(),
            http.request.resend_count = (number > 1).then(|| naming::count(number - 1)),
            http.response.status_code = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_write.input_tokens = Empty,
            "error.type" = Empty,
        );
        Self {
            request,
            plan,
            settings,
            deadline: Default::default(),
            stalls: 0,
            silence_left: Duration::ZERO,
            continuing: false,
            on_output: None,
            facts: None,
            first_head: Weak::new(),
            span,
            status: None,
            reported: Default::default(),
        }
    }

    pub(super) fn delivery(&self) -> Delivery {
        match self.plan.delivery {
            _ if !self.streams() => Delivery::Complete,
            Some(chosen) => chosen,
            None if self.plan.reply => Delivery::Complete,
            None => Delivery::FirstOutput,
        }
    }

    /// Whether the request starts a background job that we cannot rejoin. The caller then gets the
    /// head and the job's id at once, in any delivery, so that it has no reason to start a second
    /// job.
    pub(super) fn starts_a_lone_job(&self) -> bool {
        self.streams() && self.request.profile().background == Background::NotRejoined
    }

    pub(super) fn streams(&self) -> bool {
        match self.settings.form {
            Form::Http => self.request.profile().stream,
            Form::Whole => false,
            Form::Stream => true,
        }
    }

    /// Doubles `limit` for each stall so far, up to four times its value, so that a slow request
    /// is not killed the same way twice. That never takes a call past its bound on silence.
    pub(super) fn stretch(&self, limit: Duration) -> Duration {
        if self.stalls == 0 {
            return limit;
        }
        let doubled = limit.saturating_mul(1 << self.stalls.min(2));
        // Past the limit on silence only a user's policy retries, and the limit does not apply to
        // those.
        if self.silence_left.is_zero() {
            doubled
        } else {
            doubled.min(self.silence_left.max(limit))
        }
    }

    /// Reports that output is arriving, often enough for a status line and no more.
    pub(super) fn report_output(&mut self) {
        if self.reported.is_none() || self.on_output.is_some() {
            self.report_output_now();
        }
    }

    fn report_output_now(&mut self) {
        let now = Instant::now();
        if self.reported.is_none_or(|last| now - last >= Duration::from_millis(250)) {
            self.reported = Some(now);
            self.facts.iter().for_each(|(sent, facts)| _ = facts.first_output.set(now - *sent));
            self.on_output.iter().for_each(|on_output| on_output());
        }
    }

    pub(super) fn record_head(&mut self, head: &Parts) {
        self.status = Some(head.status);
        self.span.record("http.response.status_code", i64::from(head.status.as_u16()));
        let id = REQUEST_IDS.iter().find_map(|name| head.headers.get(name)?.to_str().ok());
        if let Some((id, (_, facts))) = id.zip(self.facts.as_ref()) {
            facts.request_id.get_or_init(|| text::printable(id));
        }
    }

    /// Passes a successful head to keep-alive, which may send it ahead of the answer.
    pub(super) fn offer_head(&self, head: &Parts) {
        let is_stream = |_: &_| self.request.own_events(&head.headers).is_some();
        if let Some(first) = self.first_head.upgrade().filter(is_stream) {
            first.get_or_init(|| (head.clone(), self.request.clone()));
        }
    }

    pub(super) fn record_usage(&self, usage: Option<Usage>) {
        let Some(Usage { input, output, cached, cache_write, .. }) = usage else { return };
        self.span.record("gen_ai.usage.input_tokens", naming::count(input));
        self.span.record("gen_ai.usage.output_tokens", naming::count(output));
        self.span.record("gen_ai.usage.cache_read.input_tokens", naming::count(cached));
        self.span.record("gen_ai.usage.cache_write.input_tokens", naming::count(cache_write));
    }

    pub(super) fn fail(&self, failure: Failure) -> ModelError {
        self.own_error(ModelError::raw(failure))
    }

    pub(super) fn fail_below(&self, error: BoxError) -> ModelError {
        self.own_error(self.settings.error_from_below(error, self.status.is_some()))
    }

    /// Redacts and classifies `error` as a failure of this attempt.
    pub(super) fn own_error(&self, mut error: ModelError) -> ModelError {
        error.0.status = error.0.status.or(self.status);
        let error = self.settings.clean_and_classify(error, Some(&self.request));
        self.span.record("error.type", error.kind().as_str());
        error
    }
}
