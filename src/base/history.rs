use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::{Uri, uri::Authority};

use super::{authority, text, usage::Usage};

/// What happened in one call: its attempts, what they cost, and why retrying stopped.
///
/// Only the last 32 attempts keep a [`Record`]. The totals cover all of them.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Shared, since a response, its stream and its reply each have the history.
    recent: Option<Arc<[Record]>>,
    attempts: u32,
    usage: Usage,
    pub(crate) stop: Option<StopReason>,
}

pub(crate) static NO_HISTORY: History =
    History { recent: None, attempts: 0, usage: Usage::ZERO, stop: None };

impl History {
    const KEPT: usize = 32;

    /// How many attempts have ended. One that is still streaming is not counted yet.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The most recent attempts, oldest first.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = &Record> + ExactSizeIterator {
        self.recent.as_deref().unwrap_or_default().iter()
    }

    /// The tokens reported over all attempts, discarded ones included.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// Why the call gave up, or `None` if it has not.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.stop
    }

    /// Whether the call gave up after retries, and not only because its caller had had output.
    pub(crate) fn gave_up_after_retries(&self) -> bool {
        self.attempts > 1 && self.stop.is_some_and(|stop| stop != StopReason::Delivered)
    }

    /// Replaces the planned wait with the time that was really waited.
    pub(crate) fn end_wait(&mut self, waited: Duration) {
        let last = self.recent.as_mut().and_then(|records| Arc::make_mut(records).last_mut());
        last.into_iter().for_each(|record| record.wait = Some(waited));
    }

    pub(crate) fn push(&mut self, record: Record) {
        self.attempts = self.attempts.saturating_add(1);
        self.usage += record.usage.unwrap_or_default();
        let earlier = self.recent.as_deref().unwrap_or_default();
        let kept = &earlier[earlier.len().saturating_sub(Self::KEPT - 1)..];
        self.recent = Some(kept.iter().cloned().chain([record]).collect());
    }
}

/// The summary of one attempt.
#[derive(Clone, Debug)]
pub struct Record {
    pub(crate) number: u32,
    pub(crate) outcome: &'static str,
    pub(crate) duration: Duration,
    pub(crate) usage: Option<Usage>,
    pub(crate) decision: Option<(&'static str, String)>,
    /// The setting that governs the deciding policy, if one does.
    pub(crate) setting: Option<&'static str>,
    pub(crate) wait: Option<Duration>,
    pub(crate) facts: Option<Arc<AttemptFacts>>,
}

/// Where a model call's attempt went. Its reader fills in the rest.
#[derive(Debug, Default)]
pub(crate) struct AttemptFacts {
    model: Option<Arc<str>>,
    /// Without any user name or password.
    authority: Option<Authority>,
    pub(crate) request_id: OnceLock<String>,
    pub(crate) first_output: OnceLock<Duration>,
    /// The usage reported up to the first output, kept in case the attempt is abandoned.
    pub(crate) early_usage: OnceLock<Box<Usage>>,
    /// Why its request could not be sent, after a layer below had changed it.
    pub(crate) defect: OnceLock<String>,
}

impl AttemptFacts {
    pub(crate) fn new(model: Option<Arc<str>>, uri: &Uri) -> Self {
        let model = model.map(|name| match text::is_printable(&name) {
            true => name,
            false => text::printable(&name).into(),
        });
        let authority = match authority::split(uri) {
            Some((Some(_), host)) => host.parse().ok(),
            _ => uri.authority().cloned(),
        };
        Self { model, authority, ..Self::default() }
    }
}

impl Record {
    /// The attempt's number, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// `"ok"`, or a label for the failure: the error kind's name for a model call, else `"error"`.
    pub fn outcome(&self) -> &str {
        self.outcome
    }

    /// The time from sending the request to the outcome.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// The model that was asked for. Only a model call has this and the next three.
    pub fn model(&self) -> Option<&str> {
        self.facts.as_ref()?.model.as_deref()
    }

    /// The host that the request went to.
    pub fn host(&self) -> Option<&str> {
        self.facts.as_ref()?.authority.as_ref().map(Authority::host)
    }

    /// The id in the response's headers, which the provider's support asks for.
    pub fn request_id(&self) -> Option<&str> {
        self.facts.as_ref()?.request_id.get().map(String::as_str)
    }

    /// The time from sending the request to the model's first output, if there was any.
    pub fn time_to_first_output(&self) -> Option<Duration> {
        self.facts.as_ref()?.first_output.get().copied()
    }

    /// The tokens that the provider reported for this attempt.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// The name of the policy whose verdict won, if any wanted a retry.
    pub fn policy(&self) -> Option<&str> {
        self.decision.as_ref().map(|(policy, _)| *policy)
    }

    /// Why a retry was wanted: one bounded line, with control characters escaped.
    pub fn reason(&self) -> Option<&str> {
        self.decision.as_ref().map(|(_, reason)| reason.as_str())
    }

    /// The time from this outcome to the next attempt, or `None` if this one was not retried.
    pub fn wait(&self) -> Option<Duration> {
        self.wait
    }
}

/// Why a call ended with a failed or rejected outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// No policy asked for a retry.
    NotRetryable,
    /// The policy that wanted a retry has spent its count.
    Exhausted,
    /// A policy stopped the retry that another asked for, or `stop_after_tokens` did.
    Vetoed,
    /// The `max_attempts` limit was reached.
    MaxAttempts,
    /// The wait would have been longer than `max_wait`.
    MaxWait,
    /// The wait would have ended after `retry_for`.
    RetryFor,
    /// The `call_timeout` expired, or would have during the wait.
    CallTimeout,
    /// The shared retry budget is empty.
    Budget,
    /// Output had reached the caller, and the delivery has no way to recover from there.
    Delivered,
    /// The inner service failed while getting ready for the next attempt.
    NotReady,
    /// The request may have taken effect, so it is not sent again.
    MayHaveActed,
    /// The call has been silent for 30 minutes in all, after which the defaults do not retry.
    Silence,
    /// The `patience` is spent.
    Patience,
    /// The wait would have passed the timeout that the client states, as OpenAI's SDKs do.
    ClientTimeout,
    /// The edit for the next attempt returned an error.
    EditFailed,
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotRetryable => "no policy retries this",
            Self::Exhausted => "the retries are spent",
            Self::Vetoed => "a policy stopped the retry",
            Self::MaxAttempts => "`max_attempts` was reached",
            Self::MaxWait => "the wait is longer than `max_wait`",
            Self::RetryFor => "the next attempt would start after `retry_for`",
            Self::CallTimeout => "no time is left of `call_timeout`",
            Self::Budget => "the retry `budget` is empty",
            Self::Delivered => "output was already delivered (see `delivery`)",
            Self::NotReady => "the inner service failed to get ready",
            Self::MayHaveActed => "the request may have taken effect (see `repeat_if`)",
            Self::Patience => "the `patience` is spent",
            Self::ClientTimeout => "the wait would pass the client's own timeout",
            Self::EditFailed => "a policy's edit failed",
            Self::Silence => "the call has been silent for 30 minutes in all",
        })
    }
}
