use std::{sync::Arc, time::Duration};

use crate::{
    base::{BoxError, duration::NEVER, text},
    model::{Delivery, ModelError, ModelRequest, request::secrets},
    stall::{Clock, Stalled},
    wire::{ErrorKind, Failure, classify},
};

pub(crate) type Rule = Arc<dyn Fn(&ModelError) -> Option<ErrorKind> + Send + Sync>;

/// How responses are read, and how their failures are classified.
#[derive(Clone)]
pub(crate) struct ReadSettings {
    pub(crate) first_response: Duration,
    pub(crate) plain_response: Duration,
    pub(crate) gap: Duration,
    pub(crate) thinking_gap: Duration,
    pub(crate) no_output: Duration,
    pub(crate) finish: Duration,
    pub(crate) min_bytes_per_minute: usize,
    pub(crate) max_event: usize,
    pub(crate) max_held: usize,
    pub(crate) delivery: Option<Delivery>,
    /// The user has policies, which may look at anything when a live response ends.
    pub(crate) has_policies: bool,
    pub(crate) rules: Vec<Rule>,
}

impl ReadSettings {
    /// Those of `ReadReply`, which leaves silence to a `StallTimeout` below it.
    pub(crate) const DEFAULT: Self = Self {
        first_response: NEVER,
        plain_response: NEVER,
        gap: NEVER,
        thinking_gap: NEVER,
        no_output: Duration::from_secs(600),
        finish: Duration::from_secs(2),
        min_bytes_per_minute: 0,
        max_event: 32 << 20,
        max_held: 64 << 20,
        delivery: None,
        has_policies: false,
        rules: Vec::new(),
    };

    /// How long to read on once the answer has ended.
    pub(super) fn closing(&self) -> Duration {
        self.finish.min(self.no_output)
    }

    /// The door that every error goes through: it loses its keys, and meets the user's rules.
    pub(crate) fn clean_and_classify(
        &self,
        mut error: ModelError,
        request: Option<&ModelRequest>,
    ) -> ModelError {
        let clean = |text: &str| {
            let text = text::truncate(text, 64 << 10);
            let redacted = request.map(|request| request.redact(text));
            text::printable(&redacted.unwrap_or_else(|| secrets::without_key_shapes(text)))
        };
        let failure = &mut error.0.failure;
        (failure.message, failure.code) =
            (clean(&failure.message), failure.code.as_deref().map(clean));
        if let Some(kind) = self.rules.iter().find_map(|rule| rule(&error)) {
            (error.0.failure.kind, error.0.failure.should_retry) = (kind, None);
        }
        error.0.failure.source = None;
        error
    }

    /// The error for a client that failed to get ready.
    pub(crate) fn not_ready(&self, error: BoxError, request: Option<&ModelRequest>) -> ModelError {
        let mut error = from_below(error, false);
        error.0.failure.unsent = true;
        self.clean_and_classify(error, request)
    }
}

/// Classifies an error of the client below, or of its body. It has yet to be cleaned.
pub(super) fn from_below(error: BoxError, in_body: bool) -> ModelError {
    let error = match error.downcast::<ModelError>() {
        Ok(error) => return *error,
        Err(error) => error,
    };
    let failure = match classify::causes(&*error).find_map(|cause| cause.downcast_ref::<Stalled>())
    {
        Some(stalled) => {
            let setting = match stalled.clock() {
                Clock::NoOutput => "no_output_timeout",
                Clock::Throughput => "min_bytes_per_minute",
                _ => "stall_timeout",
            };
            Failure::new(ErrorKind::Stall, format!("{stalled} (see `{setting}`)"))
        }
        None => classify::transport(&*error, in_body),
    };
    ModelError::raw(failure).caused_by(error)
}
