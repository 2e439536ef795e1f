//! Clients to put under [`ModelRetryLayer`].
//!
//! Any tower service that takes a [`Request`](::http::Request) will do, if its request body can be
//! made from `Bytes`. With the `hyper` feature there is a ready-made one, and with `reqwest` an
//! adapter.

mod attempts;
mod call;
pub(crate) mod config;
pub(crate) mod http;
#[cfg(feature = "hyper")]
mod hyper;
pub(crate) mod layer;
mod live;
mod plan;
#[cfg(feature = "reqwest")]
mod reqwest;
pub(crate) mod service;
pub(crate) mod transport;

#[cfg(feature = "hyper")]
pub use self::hyper::{HyperClient, hyper_client, hyper_client_with_tls};
#[cfg(feature = "reqwest")]
pub use self::reqwest::ReqwestClient;
use self::{
    config::Config, http::HttpRetryLayer, layer::ModelRetryLayer, service::ModelRetry,
    transport::TransportLayer,
};
