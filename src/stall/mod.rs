//! Middleware that fails a response which goes silent.
//!
//! [`StallTimeoutLayer`] covers the wait for the response and then each gap in its body. Only
//! the wait for the inner service is timed: a chunk that is ready is delivered, however late it is read.
//! A wait that has begun goes on while nobody polls.
//! On a stall the inner body is dropped, which closes its connection, and the wrapper yields one
//! [`Stalled`] and ends.
//!
//! # Example
//!
//! Under [`RetryHookLayer`](crate::RetryHookLayer), hold each response until its first chunk. An
//! early stall is then retried, and the rest streams live:
//!
//! ```
//! use std::time::Duration;
//! use futures::{StreamExt, TryStreamExt, stream};
//! use tower::{BoxError, ServiceBuilder, ServiceExt};
//! use tower_retry_hook::{RetryHookLayer, StallTimeoutLayer, stall::Stalled};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let calls = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
//! # let my_model = tower::service_fn(move |_: &str| {
//! #     let first = calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0;
//! #     let words = if first { stream::pending().boxed() } else { stream::iter(["Hello", " there"]).boxed() };
//! #     async { Ok::<_, BoxError>(words) }
//! # });
//! // `my_model` returns a stream of words, which the first time never come.
//! let service = ServiceBuilder::new()
//!     .layer(
//!         RetryHookLayer::<&str, _, BoxError>::new()
//!             .retry_if(|a| a.error().is_some_and(|e| e.is::<Stalled>()))
//!             .times(3),
//!     )
//!     .layer(StallTimeoutLayer::new(Duration::from_secs(30)).for_streams().hold_until_first_chunk())
//!     .service(my_model);
//!
//! let words = service.oneshot("Greet me.").await?;
//! assert_eq!(words.try_collect::<String>().await?, "Hello there");
//! # Ok(()) }
//! ```
//!
//! # Retrying a later stall
//!
//! A later stall is an item of the stream. To retry that too, or to judge the text, read the whole
//! stream between the two layers. [`StallStream`] also works without its layer, as here, where the
//! stream is one field of a response:
//!
//! ```
//! use std::time::Duration;
//! use futures::{StreamExt, TryStreamExt, stream::BoxStream};
//! use tower::{BoxError, ServiceBuilder, ServiceExt};
//! use tower_retry_hook::{RetryHookLayer, stall::StallStream};
//!
//! struct Answer {
//!     model: String,
//!     words: BoxStream<'static, Result<String, BoxError>>,
//! }
//!
//! async fn read(answer: Answer) -> Result<String, BoxError> {
//!     let words = StallStream::new(answer.words, Duration::from_secs(30));
//!     // Each item is the stream's own `Result`, inside one that may be `Stalled`.
//!     let text: String = words.map(|item| item?).try_collect().await?;
//!     Ok(format!("{}: {text}", answer.model))
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let calls = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
//! # let my_model = tower::service_fn(move |_: &str| {
//! #     let first = calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0;
//! #     let rest = futures::stream::pending().take(usize::from(first));
//! #     let words = futures::stream::iter([Ok("Hello".to_owned())]).chain(rest).boxed();
//! #     async { Ok::<_, BoxError>(Answer { model: "small".into(), words }) }
//! # });
//! let service = ServiceBuilder::new()
//!     .layer(RetryHookLayer::<&str, String, BoxError>::new().retry_if(|a| a.error().is_some()).times(3))
//!     .and_then(read)
//!     .service(my_model);
//!
//! assert_eq!(service.oneshot("Greet me.").await?, "small: Hello");
//! # Ok(()) }
//! ```
//!
//! # Compared with other timeouts
//!
//! `tower::timeout` ends at the response head, and `tower_http`'s `TimeoutBody` begins there.
//! This layer covers both, says which clock expired, and delivers a chunk that is ready even if
//! it is read late.

mod body;
mod error;
mod future;
mod held;
mod layer;
mod stream;
mod watchdog;

pub use self::{
    body::StallBody,
    error::{Clock, Stalled},
    future::{Bodies, Held, ResponseFuture, Streams},
    held::{HeldBody, HeldFuture, HeldStream},
    layer::{StallTimeout, StallTimeoutLayer, parse_timeout},
    stream::StallStream,
};
pub(crate) use self::{
    future::Watch,
    layer::VARIABLES,
    watchdog::{Alarm, Stretch, Watchdog},
};
