//! The layers that run a whole model call, and their services.
//!
//! [`ModelRetry`] takes a [`ModelRequest`](crate::ModelRequest). [`HttpRetry`] takes an
//! `http::Request`, for a proxy or an SDK.
//!
//! ```
//! use tower::Layer;
//! use tower_retry_hook::{HttpRetry, ModelRetry, ModelRetryLayer, client::hyper_client};
//!
//! let model: ModelRetry = ModelRetryLayer::new().layer(hyper_client());
//! let proxy: HttpRetry = ModelRetryLayer::new().for_http().layer(hyper_client());
//! ```

mod http;
mod layer;
mod live;
mod next;
mod recovery;
mod run;
#[cfg(any(feature = "async-openai", feature = "reqwest-middleware"))]
mod sdk;
mod send;

pub use self::{
    http::{HttpRetry, HttpRetryLayer},
    layer::{ModelRetry, ModelRetryLayer, Models},
};
use self::{recovery::Recovery, run::Call};
