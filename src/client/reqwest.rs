use std::task::{Context, Poll};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use reqwest::Body;
use tower::Service;

/// Puts a [`reqwest::Client`] under this crate's layers. Needs the `reqwest` feature.
///
/// Turn off the client's own retries, which would multiply ours, and its redirects, which take
/// keys in headers such as `x-api-key` to other origins.
///
/// ```
/// use tower::Layer;
/// use tower_retry_hook::{ModelRetryLayer, client::ReqwestClient};
///
/// # fn main() -> Result<(), reqwest::Error> {
/// let client = reqwest::Client::builder()
///     .retry(reqwest::retry::never())
///     .redirect(reqwest::redirect::Policy::none())
///     .build()?;
/// let model = ModelRetryLayer::new().layer(ReqwestClient::new(client));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ReqwestClient(reqwest::Client);

impl ReqwestClient {
    /// Wraps `client`.
    pub fn new(client: reqwest::Client) -> Self {
        Self(client)
    }
}

impl Service<Request<Body>> for ReqwestClient {
    type Response = Response<Body>;
    type Error = reqwest::Error;
    type Future = BoxFuture<'static, reqwest::Result<Response<Body>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<reqwest::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let sent = request.try_into().map(|request| self.0.execute(request));
        // The URL may hold a key.
        async { sent?.await }
            .map(|result| result.map(Response::from).map_err(reqwest::Error::without_url))
            .boxed()
    }
}
