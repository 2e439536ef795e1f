//! A scripted provider, for testing policies and stacks. Needs the `test-util` feature.
//!
//! The nth request gets the nth [`Turn`], and the last turn repeats. Answers are written in the
//! request's own dialect, streamed if it asks for that. In memory, a [`Provider`] runs on tokio's
//! paused clock. [`Provider::serve`] puts the same script on a loopback socket.
//!
//! ```
//! use tower::{Layer, ServiceExt};
//! use tower_retry_hook::{
//!     Dialect, ModelRetryLayer,
//!     testing::{self, Provider, Turn},
//! };
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let provider = Provider::new([Turn::status(503), Turn::answer("I cannot"), Turn::answer("42")]);
//! let layer = ModelRetryLayer::new().retry_if_reply(|reply| reply.text().contains("cannot"));
//!
//! let request = testing::request(Dialect::Anthropic, true);
//! let response = layer.layer(provider.clone()).oneshot(request.into()).await?;
//!
//! assert_eq!(response.into_reply().await?.text(), "42");
//! assert_eq!(provider.requests().len(), 3);
//! # Ok(()) }
//! ```
//!
//! Where the turn depends on the request or on the time, make a provider for each request:
//!
//! ```
//! # use tower::{Layer, ServiceExt};
//! # use tower_retry_hook::{*, policy::Target, testing::{Provider, Turn}};
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let hosts = tower::service_fn(|request: http::Request<http_body_util::Full<bytes::Bytes>>| {
//!     let is_up = request.uri().host() == Some("second.example");
//!     Provider::new([if is_up { Turn::answer("Hello") } else { Turn::status(503) }]).oneshot(request)
//! });
//! let second = policy::fallback([Target::endpoint("https://second.example")?]);
//! let model = ModelRetryLayer::new().policy(second).layer(hosts);
//!
//! let reply = model.oneshot(testing::request(Dialect::Chat, true).into()).await?.into_reply().await?;
//! assert_eq!(reply.history().records().last().and_then(Record::host), Some("second.example"));
//! # Ok(()) }
//! ```
//!
//! An answer names its model `test-model`, whatever was asked for.

mod encode;
mod provider;
mod turn;

pub use self::{
    provider::{Provider, ScriptedBody, Server, request},
    turn::Turn,
};
use crate::wire::Dialect;

/// Every dialect, for a test that tries each.
pub const DIALECTS: &[Dialect] = Dialect::ALL;
