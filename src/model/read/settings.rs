use std::{sync::Arc, time::Duration};

use http::StatusCode;

use crate::{
    base::{BoxError, duration::NEVER, text},
    model::{ModelError, ModelRequest, request::secrets},
    stall::{self, Clock, Stalled},
    wire::{ErrorKind, Failure, classify},
};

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

/// How responses are read, and how their failures are classified.
#[derive(Clone)]
pub(crate) struct ReadSettings {
    pub(crate) form: Form,
    /// None of the four limits on silence was set, so a `StallTimeout` below takes their place.
    pub(crate) yields_to_stall_timeout: bool,
    pub(crate) first_response: Duration,
    pub(crate) plain_response: Duration,
    pub(crate) gap: Duration,
    pub(crate) thinking_gap: Duration,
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
    /// How long to read on after the finish reason.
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
            Some(stalled) => {
                let setting = match stalled.clock() {
                    _ if stalled.is_a_layers => "StallTimeoutLayer",
                    Clock::NoOutput => "no_output_timeout",
                    Clock::Throughput => "min_bytes_per_minute",
                    _ => "stall_timeout",
                };
                Failure::new(ErrorKind::Stall, format!("{stalled} (see `{setting}`)"))
            }
            None => classify::from_below(&*error, in_body, self.form == Form::Http),
        };
        let mut error = ModelError::raw(failure).caused_by(error);
        error.0.is_a_break = matches!(error.kind(), ErrorKind::Cut | ErrorKind::Network);
        error
    }

    /// The limit on silence to apply, which is none if a `StallTimeout` below is timing the wait.
    /// Call it just after the service below returned `Pending`.
    pub(super) fn silence_limit(&self, own: Duration) -> Duration {
        if self.yields_to_stall_timeout && stall::is_waiting_below() { NEVER } else { own }
    }
}
