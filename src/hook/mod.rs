//! Middleware that asks a chain of policies about every outcome, and calls again if they say so.
//!
//! [`RetryHookLayer::new`] is the chain alone: the request is any `Clone` type, and the response and
//! the error are the inner service's own. For calls to a model, use [`RetryHookLayer::for_models`].
//!
//! # Example
//!
//! ```
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_retry_hook::{Backoff, RetryHookLayer};
//!
//! #[derive(Debug)]
//! enum MyError {
//!     Unavailable,
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), MyError> {
//! # let script = vec![Ok("A whole sentence.".to_owned()), Ok("Hm".to_owned()), Err(MyError::Unavailable)];
//! # let script = std::sync::Arc::new(std::sync::Mutex::new(script));
//! # let my_model = tower::service_fn(move |_: &str| std::future::ready(script.lock().unwrap().pop().unwrap()));
//! let service = ServiceBuilder::new()
//!     .layer(
//!         RetryHookLayer::<&str, String, MyError>::new()
//!             .retry_if(|a| matches!(a.error(), Some(MyError::Unavailable)))
//!             .with_backoff(Backoff::exponential(Duration::from_secs(1)))
//!             .retry_if(|a| a.response().is_some_and(|text| text.len() < 10))
//!             .times(2),
//!     )
//!     .service(my_model);
//!
//! assert_eq!(service.oneshot("Say something.").await?, "A whole sentence.");
//! # Ok(()) }
//! ```
//!
//! # Customising
//!
//! A policy is a predicate ([`retry_if`](RetryHookLayer::retry_if)), a closure that returns a
//! [`Verdict`] ([`decide`](RetryHookLayer::decide), [`decide_async`](RetryHookLayer::decide_async)),
//! or a type that implements [`RetryPolicy`]. The layer has no limit and no delay of its own.
//!
//! # When policies run
//!
//! After every attempt, failed or not, every policy runs, the last one added first. As with
//! tower's layers, the first one added is outermost: it sees the others' verdict and has the last
//! word. Then the limits apply. Unless a retry survives both, the caller gets the outcome unchanged,
//! or the error that [`fail_with`](RetryHookLayer::fail_with) makes of it.
//!
//! | verdict | effect |
//! |---|---|
//! | `Pass` | none |
//! | `Retry` | replaces the verdict so far. If it has no delay, it keeps that of the retry that it replaced |
//! | `Stop` | replaces the verdict so far |
//! | `Exhausted` | says that the policy would retry, but has no retries left. It replaces only `Pass` |
//! | `NotBefore` | sets a minimum wait for any retry, whichever policy wins |
//!
//! The limits apply in this order: `max_attempts`, `max_wait`, `retry_for`, a model call's
//! `call_timeout`, and `budget`. A retry that passes them counts against every policy that voted for
//! it, and the winner's edit applies to all later attempts.
//!
//! # Why `Clone`
//!
//! The request is cloned for each attempt. The service is cloned into the response future, which
//! outlives the `&mut self` of `call` and has to call it again. Put a service that is not `Clone`
//! behind `tower::buffer::Buffer`.

mod attempt;
mod builder;
mod chain;
mod future;
mod layer;
mod ledger;
mod limits;
mod observe;
mod policy;
mod state;
mod status;
mod tally;
mod verdict;

pub use self::{
    attempt::Attempt,
    future::ResponseFuture,
    layer::{RetryHook, RetryHookLayer},
    observe::CallEvent,
    policy::{PolicyExt, RetryPolicy, Tuned},
    status::{Status, StatusWatch},
    verdict::{Decision, Retry, Verdict},
};
pub(crate) use self::{
    builder::chain_methods,
    chain::Chain,
    observe::tell,
    policy::{Closure, RetryIf},
    state::{RetryState, Ticket, Vote, pause},
    tally::{Count, Tally},
};
pub use crate::base::{
    backoff::Backoff,
    history::{History, Record, StopReason},
};
