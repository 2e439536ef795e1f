#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod base;
pub mod client;
pub mod hook;
mod model;
pub mod policy;
pub mod stall;
#[cfg(feature = "test-util")]
pub mod testing;
mod wire;

#[doc(inline)]
pub use crate::{
    base::{
        history::{History, Record, StopReason},
        setting::ConfigError,
        usage::Usage,
    },
    client::{Config, HttpRetryLayer, ModelRetry, ModelRetryLayer, TransportLayer},
    hook::{
        Attempt, Backoff, CallEvent, Decision, PolicyExt, Retry, RetryHookLayer, RetryPolicy,
        Status, StatusWatch, Verdict,
    },
    model::{
        Continuation, Delivery, EventStream, ModelBody, ModelError, ModelRequest, ModelResponse,
        ReadReply, ReadReplyLayer,
    },
    stall::{StallTimeout, StallTimeoutLayer},
    wire::{Dialect, EditError, ErrorKind, Event, FinishReason, Reply, Role, ToolCall},
};
