//! How an attempt ended, in one value. The history, the schedule, `Health` and the rule on repeats
//! all read this, and none of them reads the outcome.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    base::usage::Usage,
    model::{ModelError, ModelRequest, Outcome, failure_of},
    stall::Stalled,
    wire::{ErrorKind, Reply, request::Effect},
};

/// An attempt without output for this long was silent, whoever ended it.
pub(crate) const SILENT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
pub(crate) struct Digest {
    /// `None` for an answer.
    pub(crate) kind: Option<ErrorKind>,
    pub(crate) usage: Option<Usage>,
    /// The time since its last output, or since its start.
    pub(crate) lost: Duration,
    /// That time counts as silence.
    pub(crate) was_silent: bool,
    /// One of our clocks ended it.
    pub(crate) stalled: bool,
    /// It is a transient failure of a model call.
    pub(crate) is_transient: bool,
    /// The failure is transient, and nothing was billed.
    pub(crate) is_free: bool,
    pub(crate) is_a_500: bool,
    /// Another target may well serve what this one cannot.
    pub(crate) blames_the_target: bool,
    /// The wait that the server asked for.
    pub(crate) named_wait: Option<Duration>,
    pub(crate) evidence: Evidence,
    /// The provider turned the request down, or never got it.
    pub(crate) was_refused: bool,
    /// It is known that the request had no effect, whatever it was.
    pub(crate) did_nothing: bool,
}

/// What an attempt shows about its target, to other calls.
#[derive(Clone, Copy, Default)]
pub(crate) enum Evidence {
    Well,
    Failing,
    /// It was silent for this long.
    Stalled(Duration),
    /// A hedge at another target was quicker. That steers calls away, but makes none wait.
    Overtaken,
    /// With the server's hint.
    Limited(Option<Duration>),
    /// The key is out of quota, or is a fallback's and was refused.
    Spent(Option<Duration>),
    /// The fault is the request's, the caller's or our own.
    #[default]
    Nothing,
}

impl Digest {
    /// For an attempt with `request` that began at `sent`.
    pub(crate) fn of(outcome: &Outcome, request: &ModelRequest, sent: Instant) -> Self {
        let effect = request.profile().effect;
        let response = outcome.as_ref().ok().map(|response| &response.0);
        let usage = response.and_then(|response| response.usage);
        let Some(error) = failure_of(outcome) else {
            let is_empty = response.and_then(|r| r.reply.as_ref()).is_some_and(Reply::is_empty);
            return Self {
                usage,
                lost: if is_empty { sent.elapsed() } else { Duration::ZERO },
                evidence: Evidence::Well,
                did_nothing: effect == Effect::Tools && response.is_some_and(|r| r.ran_no_tool),
                ..Self::default()
            };
        };
        let lost = error.0.since_output.unwrap_or_else(|| sent.elapsed());
        let was_silent = !error.is_unsent() && (error.kind() == ErrorKind::Stall || lost >= SILENT);
        let is_transient = error.is_transient() && request.profile().is_a_model_call();
        let was_refused = error.is_unsent() || is_a_refusal(error);
        Self {
            kind: Some(error.kind()),
            usage: usage.or(error.0.usage),
            lost,
            was_silent,
            stalled: error.downcast_ref::<Stalled>().is_some(),
            is_transient,
            is_free: is_transient && !was_silent && is_unbilled(error),
            is_a_500: error.status().is_some_and(|status| status == 500),
            blames_the_target: blames_the_target(error, request),
            named_wait: error.retry_after(),
            evidence: evidence(error, request),
            was_refused,
            did_nothing: match effect {
                Effect::Tools => was_refused || error.0.ran_no_tool,
                Effect::Stores => was_refused && error.job_id().is_none(),
                _ => error.is_unsent(),
            },
        }
    }
}

/// Whether the provider turned the request down before it began on it.
fn is_a_refusal(error: &ModelError) -> bool {
    use ErrorKind::{Auth, ContextOverflow, InvalidRequest, Overload, Quota, RateLimit};
    match error.status().map(u16::from) {
        Some(200) => matches!(error.kind(), RateLimit | Overload) && error.0.since_output.is_none(),
        Some(status) => matches!(status, 300..500 | 503 | 529),
        // A service that does not speak HTTP has no status, so the error's kind decides.
        None => matches!(
            error.kind(),
            RateLimit | Overload | Quota | Auth | InvalidRequest | ContextOverflow
        ),
    }
}

/// Whether it came before any output, and is not about this request or its answer.
fn is_unbilled(error: &ModelError) -> bool {
    error.0.since_output.is_none()
        && !matches!(error.kind(), ErrorKind::BadSample | ErrorKind::Repetition)
        && !matches!(error.status().map(u16::from), Some(409 | 501))
}

/// Whether the call fails over at once. A blocked prompt, the caller's own 401 and any other 4xx
/// do not, since the caller has to see those.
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

fn evidence(error: &ModelError, request: &ModelRequest) -> Evidence {
    let failure = &error.0.failure;
    match failure.kind {
        _ if failure.never_fits || failure.is_local => Evidence::Nothing,
        ErrorKind::Quota => Evidence::Spent(failure.wait),
        // The caller's own bad key says nothing about the target.
        ErrorKind::Auth if request.has_configured_key() => Evidence::Spent(None),
        _ if failure.should_retry == Some(false) => Evidence::Nothing,
        ErrorKind::RateLimit => Evidence::Limited(failure.wait),
        ErrorKind::Stall if !failure.unsent => {
            Evidence::Stalled(error.downcast_ref().map(Stalled::limit).unwrap_or_default())
        }
        kind if kind.is_transient() => Evidence::Failing,
        _ => Evidence::Nothing,
    }
}
