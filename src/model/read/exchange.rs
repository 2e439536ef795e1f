use std::{
    pin::Pin,
    sync::{Arc, Mutex, OnceLock, Weak},
    task::{Context, Poll},
    time::Duration,
};

use http::{HeaderName, StatusCode, response::Parts};
use tokio::time::{Instant, timeout_at};
use tracing::Span;

use crate::{
    base::{
        BoxError,
        duration::{NEVER, SECOND, after},
        history::{AttemptFacts, History},
        lock, text,
    },
    model::{
        Delivery, ModelError, ModelRequest,
        request::{Plan, secrets},
    },
    stall::{Alarm, Stalled, Stretch},
    wire::{Background, ErrorKind, Failure, classify},
};

static REQUEST_IDS: [HeaderName; 4] = [
    HeaderName::from_static("x-request-id"),
    HeaderName::from_static("request-id"),
    HeaderName::from_static("x-amzn-requestid"),
    HeaderName::from_static("apim-request-id"),
];

/// The first head of a call that announced a stream, with its request.
pub(crate) type FirstHead = OnceLock<(Parts, ModelRequest)>;

pub(crate) type OnId = Arc<dyn Fn(&str) + Send + Sync>;

/// One attempt: what reading it depends on, and how its failures become errors.
#[derive(Clone)]
pub(crate) struct Exchange {
    pub(crate) request: ModelRequest,
    pub(crate) plan: Plan,
    pub(crate) settings: Arc<ReadSettings>,
    pub(crate) deadline: Deadline,
    /// For the limits on time, after earlier attempts at this target have stalled.
    pub(crate) stretch: Stretch,
    /// Keeps its place under `max_concurrency`, while it is being read.
    pub(crate) lease: Option<Arc<Lease>>,
    /// A model layer below has already retried, and its response is the last of that.
    pub(crate) was_retried_below: bool,
    /// The caller is reading already, and this attempt continues what it has.
    pub(crate) continuing: bool,
    /// Told that output is arriving.
    pub(crate) on_output: Option<Arc<dyn Fn() + Send + Sync>>,
    /// Told each id that the answer shows.
    pub(crate) on_id: Option<OnId>,
    pub(crate) sent: Instant,
    /// Its part of the history.
    pub(crate) facts: Arc<AttemptFacts>,
    /// Receives a stream's head early, so that keep-alive can send it before the answer.
    pub(crate) first_head: Weak<FirstHead>,
    pub(crate) span: Span,
    pub(crate) status: Option<StatusCode>,
    /// When `on_output` was last told.
    pub(crate) reported: Option<Instant>,
}

impl Exchange {
    pub(super) fn delivery(&self) -> Delivery {
        match self.plan.delivery {
            _ if !self.streams() => Delivery::Complete,
            Some(chosen) => chosen,
            None if self.plan.needs_reply => Delivery::Complete,
            None => Delivery::FirstOutput,
        }
    }

    /// Whether the request starts a background job that we cannot rejoin. The caller then gets the
    /// head and the job's id at once, in any delivery, so that it has no reason to start a second
    /// job.
    pub(super) fn starts_unrejoinable_job(&self) -> bool {
        self.streams() && self.request.profile().background == Background::NotRejoined
    }

    pub(super) fn streams(&self) -> bool {
        match self.settings.form {
            Form::Http => self.request.profile().stream,
            Form::Whole => false,
            Form::Stream => true,
        }
    }

    /// Polls the service below. While that is pending, it returns how long `clock` allows.
    #[inline]
    pub(super) fn poll_below<T>(
        &self,
        clock: &Silence,
        poll: impl FnOnce() -> Poll<T>,
    ) -> Result<T, Duration> {
        let below = if clock.below == Below::Yields { Stretch::OFF } else { self.stretch };
        match below.during(poll) {
            (Poll::Ready(next), _) => Ok(next),
            (Poll::Pending, true) if clock.below == Below::Replaces => Err(NEVER),
            (Poll::Pending, _) => Err(self.stretch.of(clock.limit)),
        }
    }

    /// The clock for the head and the first chunk.
    pub(super) fn first_clock(&self) -> &Silence {
        if self.streams() { &self.settings.first_response } else { &self.settings.plain_response }
    }

    /// Reports that output is arriving, often enough for a status line and no more.
    #[inline]
    pub(super) fn report_output(&mut self) {
        if self.reported.is_none() || self.on_output.is_some() {
            self.report_output_now();
        }
    }

    fn report_output_now(&mut self) {
        let now = Instant::now();
        if self.reported.is_none_or(|last| now - last >= Duration::from_millis(250)) {
            self.reported = Some(now);
            self.facts.first_output.get_or_init(|| now - self.sent);
            self.on_output.iter().for_each(|on_output| on_output());
        }
    }

    pub(super) fn record_head(&mut self, head: &Parts) {
        self.status = Some(head.status);
        self.was_retried_below = head.extensions.get().is_some_and(History::gave_up_after_retries);
        self.span.record("http.response.status_code", i64::from(head.status.as_u16()));
        let id = REQUEST_IDS.iter().find_map(|name| head.headers.get(name)?.to_str().ok());
        if let Some(id) = id {
            self.facts.request_id.get_or_init(|| text::printable(id));
        }
    }

    /// Passes a successful head to keep-alive, which may send it ahead of the answer.
    pub(super) fn offer_head(&self, head: &Parts) {
        let is_stream = |_: &_| self.request.own_events(&head.headers).is_some();
        if let Some(first) = self.first_head.upgrade().filter(is_stream) {
            first.get_or_init(|| (head.clone(), self.request.clone()));
        }
    }

    /// `bytes` without the key of the fallback that this attempt went to, if they have it.
    pub(super) fn without_configured_key(&self, bytes: &[u8]) -> Option<String> {
        self.request.memory().target.as_ref()?.without_its_key(bytes)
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
        error.0.was_retried_below |=
            self.was_retried_below || error.history().gave_up_after_retries();
        let error = self.settings.clean_and_classify(error, Some(&self.request));
        self.span.record("error.type", error.kind().as_str());
        error
    }
}

pub(crate) type Rule = Arc<dyn Fn(&ModelError) -> Option<ErrorKind> + Send + Sync>;

/// What the service below answers with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Http,
    /// A `Reply`.
    Whole,
    /// A stream of text or of events.
    Stream,
}

/// One of the four limits on silence.
#[derive(Clone, Copy)]
pub(crate) struct Silence {
    pub(crate) limit: Duration,
    pub(crate) below: Below,
}

/// What a `StallTimeout` below does about such a limit. It stands for the setting `stall_timeout`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Below {
    /// The limit is a default.
    Replaces,
    /// The limit is `stall_timeout` itself.
    HoldsToo,
    /// The limit was set by its own name.
    Yields,
}

/// How responses are read, and how their failures are classified.
#[derive(Clone)]
pub(crate) struct ReadSettings {
    pub(crate) form: Form,
    pub(crate) first_response: Silence,
    pub(crate) plain_response: Silence,
    pub(crate) gap: Silence,
    /// Longer than `gap`, since healthy models go silent: minutes before a first token are on
    /// record, and 329 s inside a tool call.
    pub(crate) thinking_gap: Silence,
    pub(crate) no_output: Duration,
    pub(crate) finish: Duration,
    pub(crate) min_bytes_per_minute: usize,
    pub(crate) max_event: usize,
    pub(crate) max_held: usize,
    /// The user has policies, which may look at anything when a live response ends.
    pub(crate) has_policies: bool,
    pub(crate) rules: Vec<Rule>,
}

impl ReadSettings {
    /// How long to read on after the finish reason. The answer is whole even if that runs out.
    pub(super) fn closing(&self) -> Duration {
        self.finish.min(self.no_output)
    }

    /// Removes keys from an error's texts, and applies the user's rules. Every error passes here.
    pub(crate) fn clean_and_classify(
        &self,
        mut error: ModelError,
        request: Option<&ModelRequest>,
    ) -> ModelError {
        let clean = |text: &str| {
            let text = text::truncate(text, 64 << 10);
            request
                .map_or_else(|| secrets::without_key_shapes(text), |request| request.redact(text))
        };
        let mut message = clean(error.message());
        if error.kind() == ErrorKind::Auth || error.status() == Some(StatusCode::UNAUTHORIZED) {
            message = secrets::without_long_tokens(&message, request.and_then(ModelRequest::model));
        }
        error.0.failure.message = text::printable(&message);
        error.0.failure.code = error.code().map(|code| text::printable(&clean(code)));
        if let Some(kind) = self.rules.iter().find_map(|rule| rule(&error)) {
            error.0.failure.kind = kind;
            error.0.failure.should_retry = None;
        }
        error.0.failure.source = None;
        error
    }

    /// The error for a service that failed to get ready.
    pub(crate) fn not_ready(&self, error: BoxError, request: Option<&ModelRequest>) -> ModelError {
        let mut error = self.error_from_below(error, false);
        error.0.failure.unsent = true;
        self.clean_and_classify(error, request)
    }

    /// Classifies an error of the service below, or of its body. It has yet to be cleaned.
    pub(super) fn error_from_below(&self, error: BoxError, in_body: bool) -> ModelError {
        if let Some(own) = classify::causes(&*error).find_map(|e| e.downcast_ref::<ModelError>()) {
            return own.clone();
        }
        let failure = match classify::causes(&*error).find_map(|e| e.downcast_ref::<Stalled>()) {
            Some(stalled) => ModelError::from(stalled.clone()).0.failure,
            None => classify::from_below(&*error, in_body, self.form == Form::Http),
        };
        let mut error = ModelError::raw(failure).caused_by(error);
        error.0.is_a_break = matches!(error.kind(), ErrorKind::Cut | ErrorKind::Network);
        error
    }
}

/// The end of a call's `call_timeout`. It is set once, and all that the call awaits is under it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Deadline {
    pub(crate) at: Option<Instant>,
    limit: Duration,
}

impl Deadline {
    pub(crate) fn new(start: Instant, limit: Duration) -> Self {
        Self { at: (limit != NEVER).then(|| after(start, limit)), limit }
    }

    pub(super) fn is_past(&self) -> bool {
        self.at.is_some_and(|at| Instant::now() >= at)
    }

    pub(super) fn failure(&self) -> Failure {
        Failure::new(ErrorKind::CallTimeout, format!("the call took over {:?}", self.limit))
    }

    /// Runs `work` until the deadline. Work that is ready just then still counts.
    ///
    /// It is taken pinned, since this future would otherwise have room for it twice.
    pub(crate) async fn guard<F: Future>(self, work: Pin<&mut F>) -> Result<F::Output, Failure> {
        let Some(at) = self.at else { return Ok(work.await) };
        timeout_at(at, work).await.map_err(|_| self.failure())
    }
}

/// An attempt's claim to its place under `max_concurrency`. It lapses at the call's deadline, and while
/// nobody reads the attempt, since its caller may be waiting for a call that needs the place.
pub(crate) struct Lease {
    length: Duration,
    deadline: Option<Instant>,
    /// When it was last renewed.
    renewed: Mutex<(Instant, Alarm)>,
}

impl Lease {
    pub(crate) fn new(length: Duration, deadline: Option<Instant>) -> Self {
        Self {
            length: length.max(SECOND),
            deadline,
            renewed: Mutex::new((Instant::now(), Alarm::default())),
        }
    }

    /// Also wakes the task in time to renew it again, so that one which waits for a silent provider keeps it.
    pub(super) fn renew(&self, cx: &mut Context<'_>) {
        let (renewed, alarm) = &mut *lock(&self.renewed);
        *renewed = Instant::now();
        let _never_ready = alarm.poll_until(cx, *renewed, after(*renewed, self.length / 2));
    }

    pub(crate) fn has_lapsed(&self) -> bool {
        self.deadline.is_some_and(|at| at <= Instant::now())
            || lock(&self.renewed).0.elapsed() >= self.length
    }
}
