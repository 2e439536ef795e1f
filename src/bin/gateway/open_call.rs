//! What is known of one request, for `/calls` and for its line in the log.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Method, Request, StatusCode};
use serde_json::{Value, json};
use tokio::time::Instant;
use tower_retry_hook::{CallEvent, History, ModelError, Record};
use tracing::Span;

use super::{budget::Share, lock};

const CLIENTS_IDS: [&str; 4] =
    ["x-request-id", "x-client-request-id", "x-ms-client-request-id", "amz-sdk-invocation-id"];

pub struct OpenCall {
    pub id: String,
    /// It puts the id on each line about the call.
    pub span: Span,
    /// The id that the client gave its request.
    clients_id: Option<String>,
    began: Instant,
    method: Method,
    /// Without the query, which may hold a key.
    path: String,
    pub share: Arc<Share>,
    pub has_sent_bytes: AtomicBool,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub status: Option<StatusCode>,
    pub attempts: u32,
    /// The gateway ended it, to shut down or to make room.
    pub was_stopped: bool,
    pub step: Step,
    /// Its latest attempt may have taken effect.
    may_have_acted: bool,
    pub upstream: String,
    home: Option<String>,
    target: Option<String>,
    history: History,
    was_dropped: bool,
}

/// What a call is waiting for. No variant holds a provider's message, since that may quote a
/// prompt.
#[derive(Default)]
pub enum Step {
    #[default]
    Request,
    FirstOutput,
    MoreOutput,
    Retry {
        after: String,
        delay: Duration,
    },
    Health(String),
    Finished,
}

impl Step {
    pub fn is_between_attempts(&self) -> bool {
        match self {
            Self::Retry { delay, .. } => !delay.is_zero(),
            other => matches!(other, Self::Health(_)),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Request => "the request's body".into(),
            Self::FirstOutput => "the first output".into(),
            Self::MoreOutput => "more output".into(),
            Self::Retry { after, delay, .. } => format!("a backoff of {delay:.1?} after {after}"),
            Self::Health(reason) => format!("admission, since {reason}"),
            Self::Finished => "the client".into(),
        }
    }
}

impl OpenCall {
    pub fn new<B>(request: &Request<B>, share: Arc<Share>) -> Self {
        let id = format!("{:016x}", fastrand::u64(..));
        let clients_id =
            CLIENTS_IDS.iter().find_map(|name| request.headers().get(*name)?.to_str().ok());
        Self {
            span: tracing::error_span!("request", call = id),
            id,
            clients_id: clients_id.map(|id| format!("{id:.200}")),
            began: Instant::now(),
            method: request.method().clone(),
            path: format!("{:.300}", request.uri().path()),
            share,
            has_sent_bytes: Default::default(),
            state: Default::default(),
        }
    }

    pub fn note(&self, event: &CallEvent<'_>) {
        let mut state = lock(&self.state);
        if state.target.as_deref() != Some(event.target()) {
            state.home.get_or_insert_with(|| event.target().into());
            state.target = Some(event.target().into());
        }
        match *event {
            CallEvent::AttemptStarted { attempt, may_act, .. } => {
                state.attempts = attempt;
                state.may_have_acted = may_act;
                state.step = Step::FirstOutput;
            }
            CallEvent::Receiving { .. } => state.step = Step::MoreOutput,
            CallEvent::RetryScheduled { outcome, delay, .. } => {
                // Only a request that did nothing is sent again.
                state.may_have_acted = false;
                state.step = Step::Retry { after: cause(outcome), delay };
            }
            CallEvent::Waiting { reason, .. } => state.step = Step::Health(reason.into()),
            CallEvent::Finished { history, .. } => {
                self.share.finish();
                (state.history, state.step) = (history.clone(), Step::Finished)
            }
            CallEvent::Dropped { history, .. } => {
                (state.history, state.was_dropped) = (history.clone(), true)
            }
            _ => {}
        }
    }

    pub fn is_at_home(&self) -> bool {
        let state = lock(&self.state);
        state.target == state.home
    }

    /// `error` as the gateway's own reason for ending the call, which must not invite its client to
    /// repeat what may have taken effect.
    pub fn ended_by(&self, error: ModelError) -> ModelError {
        if lock(&self.state).may_have_acted { error.after_acting() } else { error }
    }

    pub fn describe(&self) -> Value {
        let state = lock(&self.state);
        json!({
            "call": self.id,
            "method": self.method.as_str(),
            "path": self.path,
            "age_seconds": self.began.elapsed().as_secs_f64(),
            "target": state.target,
            "attempt": state.attempts,
            "waiting_for": state.step.describe(),
        })
    }
}

/// Why an attempt with this `outcome` was retried, in words.
pub fn cause(outcome: &str) -> String {
    if outcome == "ok" { "bad answer".into() } else { outcome.replace('_', " ") }
}

/// The input and output tokens of all attempts but the last, and how many attempts reported none.
pub fn discarded(history: &History) -> (u64, u64, u64) {
    let (all, last) = (history.usage(), history.records().next_back().and_then(Record::usage));
    let last = last.unwrap_or_default();
    let unreported = history.records().filter(|record| record.usage().is_none()).count() as u64;
    (
        all.input_tokens() - last.input_tokens(),
        all.output_tokens() - last.output_tokens(),
        unreported,
    )
}

/// Writes the request's line.
impl Drop for OpenCall {
    fn drop(&mut self) {
        let state = lock(&self.state);
        let history = &state.history;
        let is_unfinished = state.was_dropped || state.status.is_none();
        let outcome = match is_unfinished {
            true => Some(if state.was_stopped { "stopped" } else { "dropped" }),
            false => history.records().next_back().map(Record::outcome),
        };
        let (discarded_input_tokens, discarded_output_tokens, unreported_attempts) =
            discarded(history);
        let repairs = history.records().filter(|record| record.policy() == Some("repair"));
        let repairs = repairs.filter_map(Record::reason).collect::<Vec<_>>().join("; ");
        macro_rules! line {
            ($level:ident) => {
                tracing::$level!(
                    parent: None,
                    call = self.id,
                    clients_id = self.clients_id,
                    method = self.method.as_str(),
                    path = self.path,
                    status = state.status.map(|status| status.as_u16()),
                    target = state.target,
                    outcome,
                    waiting_for = is_unfinished.then(|| state.step.describe()),
                    gave_up = history.stop_reason().map(tracing::field::display),
                    attempts = history.attempts(),
                    ms = self.began.elapsed().as_millis() as u64,
                    input_tokens = history.usage().input_tokens(),
                    output_tokens = history.usage().output_tokens(),
                    discarded_input_tokens,
                    discarded_output_tokens,
                    unreported_attempts,
                    repairs = (!repairs.is_empty()).then_some(repairs),
                    "call"
                )
            };
        }
        let was_reading =
            self.has_sent_bytes.load(Relaxed) && matches!(state.step, Step::MoreOutput);
        if is_unfinished && !was_reading { line!(warn) } else { line!(info) }
    }
}
