//! Tower middleware that retries model calls.

#![forbid(unsafe_code)]

pub mod base;
pub mod hook;
pub mod model;
pub mod policy;
pub mod stall;
pub mod wire;

pub use hook::{Attempt, Backoff, CallEvent, PolicyExt, RetryPolicy, Verdict};
