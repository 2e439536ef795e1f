//! Tower middleware that makes a call to a language model end in one whole answer, or in a failure
//! that says why.
//!
//! ```
//! use std::time::Duration;
//! use serde_json::json;
//! use tower::{BoxError, ServiceBuilder, ServiceExt};
//! use tower_retry_hook::{
//!     ModelRequest, RetryHookLayer, StallTimeoutLayer, TransportLayer, client::hyper_client,
//! };
//!
//! async fn ask(url: &str, key: &str) -> Result<String, BoxError> {
//!     let model = ServiceBuilder::new()
//!         .layer(RetryHookLayer::for_models().retry_if_reply(|reply| reply.text().len() < 10).times(2))
//!         .layer(StallTimeoutLayer::new(Duration::from_secs(360)))
//!         .layer(TransportLayer::new())
//!         .service(hyper_client());
//!
//!     let body = json!({"model": "small", "messages": [{"role": "user", "content": "Hello"}]});
//!     let response = model.oneshot(ModelRequest::post(url, &body)?.bearer_auth(key)).await?;
//!     Ok(response.into_reply().await?.text().to_owned())
//! }
//! # #[tokio::main]
//! # async fn main() -> Result<(), BoxError> {
//! # use tower_retry_hook::testing::{Provider, Turn};
//! # let server = Provider::new([Turn::answer("Hi"), Turn::answer("Hello to you")]).serve().await?;
//! # assert_eq!(ask(&format!("{}/chat/completions", server.url()), "key").await?, "Hello to you");
//! # Ok(()) }
//! ```
//!
//! | to | start at |
//! |---|---|
//! | call a model through any service | [`RetryHookLayer::for_models`], [`ModelRequest`], [`ModelResponse`] |
//! | call it through an HTTP client | [`ModelRetryLayer`] |
//! | do so in a proxy, or under an SDK | [`HttpRetryLayer`] |
//! | retry any other service | [`hook`] |
//! | fail a body or stream that goes silent | [`stall`] |
//! | judge answers, fall back, or cap the bill | [`policy`] |
//! | recover in the middle of an answer | [`Delivery`] |
//! | run many calls: stay away from outages, pace, hedge | [`Health`] |
//! | read settings from files and variables | [`Config`] |
//! | show what is happening | [`StatusWatch`], [`CallEvent`], [`History`] |
//!
//! The common types can also be imported from here, without their module. The manual is in the
//! package's `docs/` folder.
//!
//! # Features
//!
//! Only `model` is on by default.
//!
//! - `model`: all that knows of models. Without it, there are [`hook`] and [`stall`] alone.
//! - `async-openai`: `ModelRetryLayer::for_async_openai`.
//! - `gateway`: the `retry-gateway` program.
//! - `hyper`: `client::hyper_client`, for HTTP/1, HTTP/2 and TLS through rustls.
//! - `json-schema`: [`policy::valid_tool_calls`] checks arguments against their schema.
//! - `reqwest`: `client::ReqwestClient`, an adapter.
//! - `reqwest-middleware`: `ModelRetryLayer::for_reqwest_middleware`, which also serves rig.
//! - `redis`: `Health::with_redis`, which shares holds between processes.
//! - `test-util`: the scripted provider in `testing`.

#![forbid(unsafe_code)]
#![warn(missing_docs)]
// The model loop drives parts of `hook`, `stall` and `base` that the plain layers do not use.
#![cfg_attr(not(feature = "model"), allow(dead_code, unused_imports))]

#[macro_use]
mod base;
pub mod hook;
pub mod stall;

#[cfg(feature = "model")]
pub mod call;
#[cfg(feature = "model")]
pub mod client;
#[cfg(feature = "model")]
pub mod config;
#[cfg(feature = "model")]
pub mod model;
#[cfg(feature = "model")]
pub mod policy;
#[cfg(feature = "model")]
mod route;
#[cfg(feature = "test-util")]
pub mod testing;
#[cfg(feature = "model")]
mod wire;

#[cfg(feature = "model")]
pub mod health {
    //! What many calls know together: which targets are down, and how fast they may be called.
    //!
    //! ```
    //! use tower::Layer;
    //! use tower_retry_hook::{Health, ModelRetryLayer, client::hyper_client};
    //!
    //! let health = Health::new();
    //! let model = ModelRetryLayer::new().with_health(health.clone()).layer(hyper_client());
    //! ```

    pub use crate::route::{Health, TargetHealth};
}

/// The types that can be imported without their module. One glob keeps them off the front page.
mod common_types {
    pub use crate::{
        base::{setting::ConfigError, usage::Usage},
        hook::{
            Attempt, Backoff, CallEvent, Decision, History, PolicyExt, Record, Retry, RetryHook,
            Status, StatusWatch, StopReason, Verdict,
        },
        stall::StallTimeout,
    };
    #[cfg(feature = "model")]
    pub use crate::{
        call::{HttpRetry, HttpRetryLayer, ModelRetry},
        client::{Transport, TransportLayer},
        config::Config,
        health::{Health, TargetHealth},
        model::{
            Candidate, Continuation, Delivery, Dialect, EditError, ErrorKind, Event, EventStream,
            FinishReason, ModelBody, ModelError, ModelRequest, ModelResponse, Reply, Role,
            ToolCall,
        },
    };
}

#[cfg(feature = "model")]
#[doc(inline)]
pub use self::call::ModelRetryLayer;
#[doc(no_inline)]
pub use self::common_types::*;
#[doc(inline)]
pub use self::{
    hook::{RetryHookLayer, RetryPolicy},
    stall::StallTimeoutLayer,
};

/// Compiles and runs the manual's snippets.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/bad-answers.md")]
#[doc = include_str!("../docs/batch.md")]
#[doc = include_str!("../docs/fallbacks.md")]
#[doc = include_str!("../docs/stacks.md")]
#[doc = include_str!("../docs/streaming.md")]
struct Manual;
