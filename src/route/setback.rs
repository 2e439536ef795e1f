//! What an attempt's outcome means to the schedule.

use std::time::Duration;

use tokio::time::Instant;

use super::schedule::Setback;
use crate::{
    model::{ModelError, ModelRequest, ModelResponse, Outcome},
    stall::Stalled,
    wire::{ErrorKind, Reply},
};

/// An attempt without output for this long was silent, whoever ended it.
pub(crate) const SILENT: Duration = Duration::from_secs(60);

impl Setback {
    /// Describes the outcome of an attempt that began at `sent`.
    pub(crate) fn of(outcome: &Outcome, request: &ModelRequest, sent: Instant) -> Self {
        let Some(error) = outcome.as_ref().map_or_else(Some, ModelResponse::error) else {
            let is_empty = outcome.as_ref().is_ok_and(|ok| ok.reply().is_some_and(Reply::is_empty));
            return Self {
                lost: if is_empty { sent.elapsed() } else { Duration::ZERO },
                ..Self::default()
            };
        };
        let lost = error.0.since_output.unwrap_or_else(|| sent.elapsed());
        let was_silent = !error.is_unsent() && (error.kind() == ErrorKind::Stall || lost >= SILENT);
        let will_pass = error.is_transient() && request.profile().is_a_model_call();
        Self {
            lost,
            was_silent,
            will_pass,
            stalled: error.downcast_ref::<Stalled>().is_some(),
            is_free: will_pass && !was_silent && is_refusal(error),
            blames_the_target: blames_the_target(error, request),
            is_too_long: error.kind() == ErrorKind::ContextOverflow,
            named_wait: error.retry_after(),
        }
    }
}

/// Whether it is a refusal, or a connection that was lost before any output.
fn is_refusal(error: &ModelError) -> bool {
    error.0.since_output.is_none()
        && !matches!(error.kind(), ErrorKind::BadSample | ErrorKind::Repetition)
        && !matches!(error.status().map(u16::from), Some(409 | 501))
}

fn blames_the_target(error: &ModelError, request: &ModelRequest) -> bool {
    match error.kind() {
        ErrorKind::ContentFilter => false,
        ErrorKind::Quota | ErrorKind::ContextOverflow => true,
        ErrorKind::Auth if request.has_configured_key() => true,
        ErrorKind::RateLimit | ErrorKind::Overload if error.should_retry() == Some(false) => true,
        // These two are often about one model, region or edge.
        _ if matches!(error.status().map(u16::from), Some(403 | 404)) => true,
        _ => error.0.failure.needs_another_model,
    }
}

/// Whether an SDK says that it has sent `request` before.
pub(crate) fn is_a_clients_retry(request: &ModelRequest) -> bool {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let retries = header("x-stainless-retry-count").and_then(|count| count.parse::<u32>().ok());
    let attempt = header("amz-sdk-request").and_then(|fields| {
        fields
            .split(';')
            .find_map(|field| field.trim().strip_prefix("attempt=")?.parse::<u32>().ok())
    });
    retries > Some(0) || attempt > Some(1)
}
