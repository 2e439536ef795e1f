//! The whole stack for a provider over HTTP, and clients to put under it.
//!
//! Any tower service that takes an [`http::Request`] will do as a client, if its request body can
//! be made from `Bytes`. With the `hyper` feature there is a ready-made one, and with `reqwest` an
//! adapter.

mod attempts;
mod call;
mod config;
mod http;
#[cfg(feature = "hyper")]
mod hyper;
mod layer;
mod live;
mod plan;
#[cfg(feature = "reqwest")]
mod reqwest;
mod service;
mod transport;

#[cfg(feature = "hyper")]
pub use self::hyper::{HyperClient, hyper_client, hyper_client_with_tls};
#[cfg(feature = "reqwest")]
pub use self::reqwest::ReqwestClient;
pub use self::{
    config::Config,
    http::{HttpRetry, HttpRetryLayer},
    layer::ModelRetryLayer,
    service::ModelRetry,
    transport::{Transport, TransportLayer},
};
