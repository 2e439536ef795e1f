//! Clients to put under [`ModelRetryLayer`](crate::ModelRetryLayer).
//!
//! Any tower service that takes a [`Request`](::http::Request) will do, if its request body can be
//! made from `Bytes`. With the `hyper` feature there is a ready-made one, and with `reqwest` an
//! adapter.

#[cfg(feature = "hyper")]
mod hyper;
#[cfg(feature = "reqwest")]
mod reqwest;
pub(crate) mod transport;

#[cfg(feature = "hyper")]
pub use self::hyper::{HttpClient, hyper_client, hyper_client_with_tls};
#[cfg(feature = "reqwest")]
pub use self::reqwest::ReqwestClient;
pub use self::transport::{Transport, TransportLayer};
