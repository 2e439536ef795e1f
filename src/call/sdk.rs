//! The layer under SDKs that are built on reqwest.

use reqwest::{Body, Client, Request, Response, ResponseBuilderExt};
use tower::{Layer, ServiceExt};

use super::{HttpRetry, ModelRetryLayer};
use crate::{client::ReqwestClient, model::ModelError};

impl ModelRetryLayer<Body> {
    /// A service for async-openai's `Client::with_http_service`, which sends through this layer and
    /// then `client`. It takes the place of the SDK's own retries. Needs the `async-openai` feature.
    ///
    /// ```
    /// # use tower_retry_hook::ModelRetryLayer;
    /// let retrying = ModelRetryLayer::new().for_async_openai(reqwest::Client::new());
    /// let client = async_openai::Client::new().with_http_service(retrying);
    /// ```
    #[cfg(feature = "async-openai")]
    pub fn for_async_openai(
        self,
        client: Client,
    ) -> tower::util::BoxCloneSyncService<
        async_openai::middleware::HttpRequestFactory,
        Response,
        async_openai::error::OpenAIError,
    > {
        let sender = Sender::new(self, client);
        let send = move |request: async_openai::middleware::HttpRequestFactory| {
            let sender = sender.clone();
            async move {
                sender
                    .send(request.build().await?, |error| tower::BoxError::from(error).into())
                    .await
            }
        };
        tower::util::BoxCloneSyncService::new(tower::service_fn(send))
    }

    /// `client` with this layer as its last middleware, so that its others see each call once. It
    /// may be a plain `reqwest::Client`, and rig takes the result. Needs the `reqwest-middleware`
    /// feature.
    ///
    /// ```
    /// # use tower_retry_hook::ModelRetryLayer;
    /// let client = ModelRetryLayer::new().for_reqwest_middleware(reqwest::Client::new());
    /// ```
    #[cfg(feature = "reqwest-middleware")]
    pub fn for_reqwest_middleware(
        self,
        client: impl Into<reqwest_middleware::ClientWithMiddleware>,
    ) -> reqwest_middleware::ClientWithMiddleware {
        let client = client.into();
        let sender = Sender::new(self, client.as_ref().clone());
        reqwest_middleware::ClientBuilder::from_client(client).with(sender).build()
    }
}

#[derive(Clone)]
struct Sender {
    retry: HttpRetry,
    client: Client,
}

impl Sender {
    fn new(layer: ModelRetryLayer<Body>, client: Client) -> Self {
        // An SDK shows an error event, but not the cause of a body's error.
        let layer = layer.for_http().fail_on_rejection().with_all_error_events();
        Self { retry: layer.layer(ReqwestClient::new(client.clone())), client }
    }

    /// `failed` converts our error to the SDK's.
    async fn send<E: From<reqwest::Error>>(
        &self,
        request: Request,
        failed: fn(ModelError) -> E,
    ) -> Result<Response, E> {
        // A body that streams is an upload, which may be too large to keep.
        if request.body().is_some_and(|body| body.as_bytes().is_none()) {
            return Ok(self.client.execute(request).await?);
        }
        let with_url = http::Response::builder().url(request.url().clone());
        let sent = self.retry.clone().oneshot(http::Request::try_from(request)?);
        let mut response = sent.await.map_err(failed)?;
        response.extensions_mut().extend(with_url.extensions_ref().cloned().unwrap_or_default());
        Ok(response.map(Body::wrap).into())
    }
}

/// It does not call `Next`, which is borrowed for this call, because a stream may be retried after
/// the call has returned.
#[cfg(feature = "reqwest-middleware")]
#[async_trait::async_trait]
impl reqwest_middleware::Middleware for Sender {
    async fn handle(
        &self,
        request: Request,
        _: &mut http::Extensions,
        _: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        self.send(request, reqwest_middleware::Error::middleware).await
    }
}
