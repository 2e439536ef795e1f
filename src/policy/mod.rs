//! Ready-made policies for model calls.
//!
//! Each is an ordinary [`RetryPolicy`](crate::RetryPolicy), and works in every dialect.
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
mod defaults;
mod error_retry;
mod fit_context;
mod judge;
mod leaked_markup;
mod raise_token_limit;
mod refresh_token;
mod repair;
mod repetition_guard;
mod settings;
mod valid_tool_calls;

pub(crate) use self::repair::repair_with;
pub use self::{
    attempt::ModelAttempt,
    defaults::{bad_sample, failure_backoff, patient, server_wait, throttled, transient},
    error_retry::{ErrorRetry, Handled, Repairable, Scope, error_retry},
    fit_context::{DroppedTurns, FitContext, fit_context},
    judge::{Judge, parses_as, retry_if_reply, validate, validate_async},
    leaked_markup::leaked_markup,
    raise_token_limit::raise_token_limit,
    refresh_token::{RefreshToken, refresh_token},
    repair::repair,
    repetition_guard::{RepetitionGuard, repetition_guard},
    settings::{fallback, stop_after_tokens},
    valid_tool_calls::valid_tool_calls,
};
pub use crate::model::Target;
