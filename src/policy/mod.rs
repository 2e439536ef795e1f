//! Ready-made policies for model calls.
//!
//! Each is an ordinary [`RetryPolicy`], and works in every dialect.
//! Adjust one with [`PolicyExt`](crate::PolicyExt), or with the layer's methods of the same names.
//!
//! | to | use |
//! |---|---|
//! | judge an answer | [`retry_if_reply`], [`validate`], [`validate_async`], [`parses_as`] |
//! | check what an agent will act on | [`valid_tool_calls`], [`leaked_markup`] |
//! | mend a request that is too long, or has a stale token | [`fit_context`], [`refresh_token`] |
//! | mend a conversation that another provider refuses | [`repair`] |
//! | finish an answer that hit its token limit | [`raise_token_limit`] |
//! | stop an answer that loops | [`repetition_guard`] |
//! | move to another model or endpoint | [`fallback`] |
//! | outlast an outage | [`patient`], [`throttled`] |
//! | tell an agent what failed, and go on | [`error_retry`] |
//! | cap the bill | [`stop_after_tokens`] |
//! | rebuild the defaults | [`transient`], [`bad_sample`], [`server_wait`], [`failure_backoff`] |

mod attempt;
mod bad_sample;
mod error_retry;
mod failure_backoff;
mod fallback;
mod fit_context;
mod judge;
mod leaked_markup;
mod parses_as;
mod patient;
mod raise_token_limit;
mod refresh_token;
mod repair;
mod repetition_guard;
mod server_wait;
mod stop_after_tokens;
mod throttled;
mod transient;
mod valid_tool_calls;

pub use self::{
    attempt::ModelAttempt,
    bad_sample::bad_sample,
    error_retry::{ErrorRetry, Handled, Repairable, Scope, error_retry},
    failure_backoff::failure_backoff,
    fallback::fallback,
    fit_context::{DroppedTurns, FitContext, fit_context},
    judge::{Judge, retry_if_reply, validate, validate_async},
    leaked_markup::leaked_markup,
    parses_as::parses_as,
    patient::patient,
    raise_token_limit::raise_token_limit,
    refresh_token::{RefreshToken, refresh_token},
    repair::repair,
    repetition_guard::{RepetitionGuard, repetition_guard},
    server_wait::server_wait,
    stop_after_tokens::stop_after_tokens,
    throttled::throttled,
    transient::transient,
    valid_tool_calls::valid_tool_calls,
};
pub(crate) use self::{fallback::ComeBack, patient::Patience, repair::Repair};
#[cfg(doc)]
use crate::hook::RetryPolicy;
pub use crate::model::Target;
