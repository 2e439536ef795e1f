use std::{error::Error, fmt, sync::Arc, time::Duration};

use http::StatusCode;

use crate::{
    base::{
        history::{History, StopReason},
        text,
        usage::Usage,
    },
    stall::{Clock, Stalled},
    wire::{ErrorKind, Failure, Reply, classify},
};

/// Why a model call, or one attempt of it, failed.
///
/// `Display` is one bounded line without credentials. It says what happened, after how many
/// attempts, and which setting changes that.
#[derive(Clone)]
pub struct ModelError(pub(crate) Box<Details>);

#[derive(Clone)]
pub(crate) struct Details {
    /// Its texts are redacted and printable.
    pub(crate) failure: Failure,
    pub(crate) status: Option<StatusCode>,
    pub(crate) source: Option<Arc<dyn Error + Send + Sync>>,
    pub(crate) history: History,
    pub(crate) usage: Option<Usage>,
    pub(crate) reply: Option<Reply>,
    pub(crate) delivered: u64,
    pub(crate) job: Option<String>,
    /// The time since the model's last output, if it had begun its answer.
    pub(crate) since_output: Option<Duration>,
    /// The connection to the provider broke. A proxy passes that on by breaking its client's
    /// connection.
    pub(crate) is_a_break: bool,
    /// The answer so far shows that no tool which acts on the outside world had begun.
    pub(crate) ran_no_tool: bool,
    /// A model layer below has already retried it.
    pub(crate) was_retried_below: bool,
}

impl ModelError {
    /// An error of your own, for a watcher or a service below. Such an error keeps its kind.
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self::raw(Failure::new(kind, text::printable(message.as_ref())))
    }

    /// Asks for this wait before a retry, as a server does with `Retry-After`.
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.failure.wait = Some(wait);
        self
    }

    /// Says that the request may have taken effect before it failed, so that nobody sends it again.
    pub fn after_acting(mut self) -> Self {
        self.0.failure.may_have_acted = true;
        self.0.failure.should_retry = Some(false);
        self.0.failure.wait = None;
        self
    }

    /// Keeps the failure's texts unredacted. A provider's must go through
    /// `ReadSettings::clean_and_classify`.
    pub(crate) fn raw(failure: Failure) -> Self {
        Self(Box::new(Details {
            failure,
            status: None,
            source: None,
            history: History::default(),
            usage: None,
            reply: None,
            delivered: 0,
            job: None,
            since_output: None,
            is_a_break: false,
            ran_no_tool: false,
            was_retried_below: false,
        }))
    }

    pub(crate) fn caused_by(mut self, source: impl Into<Arc<dyn Error + Send + Sync>>) -> Self {
        self.0.source = Some(source.into());
        self
    }

    /// Wraps this failure in a `CannotResume` error, which takes over the call's history.
    pub(crate) fn cannot_resume(mut self, message: String) -> Self {
        let mut error = Self::new(ErrorKind::CannotResume, message);
        error.0.status = self.status();
        error.0.history = std::mem::take(&mut self.0.history);
        error.0.is_a_break = self.0.is_a_break;
        error.0.failure.may_have_acted = self.0.failure.may_have_acted;
        error.caused_by(Arc::new(self) as Arc<_>)
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.failure.kind
    }

    /// What the provider or the transport said.
    pub fn message(&self) -> &str {
        &self.0.failure.message
    }

    /// The most specific code that the provider gave, such as `insufficient_quota`.
    pub fn code(&self) -> Option<&str> {
        self.0.failure.code.as_deref()
    }

    /// The response's status, if there was a response. It is 200 for a failure inside a stream.
    pub fn status(&self) -> Option<StatusCode> {
        self.0.status
    }

    /// The wait that the server asked for, in a header or in the body.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.failure.wait
    }

    /// The server's own word on whether to retry, such as `x-should-retry`.
    pub fn should_retry(&self) -> Option<bool> {
        self.0.failure.should_retry
    }

    /// Whether the same request may well succeed after a wait.
    ///
    /// The server's word outranks the kind, except that quota, context overflow and content filter
    /// are never transient.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{ContentFilter, ContextOverflow, Quota};
        !matches!(self.kind(), Quota | ContextOverflow | ContentFilter)
            && self.should_retry().unwrap_or(self.kind().is_transient())
    }

    /// Whether the request provably never reached the server, as when the connection was refused.
    pub fn is_unsent(&self) -> bool {
        self.0.failure.unsent
    }

    /// Whether the request may have taken effect, as when an MCP tool has run or a job has begun.
    /// Sending it again could do that twice.
    pub fn may_have_acted(&self) -> bool {
        self.0.failure.may_have_acted
    }

    /// How many bytes of the stream the caller had been given before the failure, as bytes or as
    /// the events in them.
    pub fn delivered_bytes(&self) -> u64 {
        self.0.delivered
    }

    /// The id of the background job that the call lost touch with. It may still be running, so
    /// fetch or cancel it.
    pub fn job_id(&self) -> Option<&str> {
        self.0.job.as_deref()
    }

    /// The answer that was [rejected](ErrorKind::Rejected).
    pub fn reply(&self) -> Option<&Reply> {
        self.0.reply.as_ref()
    }

    /// The call's attempts, and why it gave up.
    pub fn history(&self) -> &History {
        &self.0.history
    }

    /// The first `T` among the causes, such as the client's own error or a
    /// [`Stalled`].
    pub fn downcast_ref<T: Error + 'static>(&self) -> Option<&T> {
        classify::causes(self.source()?).find_map(|cause| cause.downcast_ref())
    }
}

impl From<Stalled> for ModelError {
    fn from(stalled: Stalled) -> Self {
        let setting = match stalled.clock() {
            _ if stalled.is_from_a_layer => "StallTimeoutLayer",
            Clock::NoOutput => "no_output_timeout",
            Clock::Throughput => "min_bytes_per_minute",
            _ => "stall_timeout",
        };
        Self::new(ErrorKind::Stall, format!("{stalled} (see `{setting}`)"))
            .caused_by(Arc::new(stalled) as Arc<_>)
    }
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind())?;
        if let Some(status) = self.status().filter(|status| !status.is_success()) {
            write!(f, " (HTTP {})", status.as_u16())?;
        }
        let history = self.history();
        let goes_on = self.retry_after().is_some()
            || self.delivered_bytes() > 0
            || history.stop_reason().is_some();
        write!(f, ": {}", self.message().trim_end_matches(|c| c == '.' && goes_on))?;
        if let Some(wait) = self.retry_after() {
            write!(f, "; the server asks for a wait of {wait:?}")?;
        }
        if let Some(job) = self.job_id() {
            write!(f, "; the background job `{}` may still be running", text::printable(job))?;
        }
        if self.delivered_bytes() > 0 {
            write!(f, "; {} bytes had been delivered", self.delivered_bytes())?;
        }
        let Some(stop) = history.stop_reason() else { return Ok(()) };
        let plural = if history.attempts() == 1 { "" } else { "s" };
        write!(f, "; gave up after {} attempt{plural}: {stop}", history.attempts())?;
        let by_policy = matches!(stop, StopReason::Exhausted | StopReason::Vetoed);
        let Some(last) = history.records().next_back().filter(|_| by_policy) else { return Ok(()) };
        match (last.setting, last.policy()) {
            (Some(setting), _) => write!(f, " (see `{setting}`)"),
            (None, Some(policy)) => write!(f, " (see the policy `{policy}`)"),
            (None, None) => Ok(()),
        }
    }
}

// Leaves out the source, which may show a URL with its key, and the reply.
debug_as!(ModelError, kind = kind(), message = to_string());

impl Error for ModelError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
