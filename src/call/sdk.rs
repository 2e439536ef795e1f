//! The layer under SDKs that are built on reqwest.

use http::Extensions;
use reqwest::{Body, Request, Response, ResponseBuilderExt};
use tower::{Layer, ServiceExt};
#[cfg(feature = "async-openai")]
use {
    async_openai::{error::OpenAIError, middleware::HttpRequestFactory},
    http::{
        header::{CONTENT_LENGTH, CONTENT_TYPE},
        request::Parts,
    },
    reqwest::Client,
    tower::{BoxError, service_fn, util::BoxCloneSyncService},
};

use super::{HttpRetry, ModelRetryLayer};
use crate::{
    client::ReqwestClient,
    model::{ModelBody, ModelError},
};

impl ModelRetryLayer<Body> {
    /// A service for async-openai's `Client::with_http_service`, which sends through this layer and
    /// then `client`. It takes the place of the SDK's own retries. Needs the `async-openai` feature.
    ///
    /// A multipart request is built anew for each attempt. It is retried as the SDK would retry it, an
    /// upload too.
    ///
    /// ```
    /// # use tower_retry_hook::ModelRetryLayer;
    /// // A redirect would take a key such as `x-api-key` to another origin.
    /// let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
    /// let retrying = ModelRetryLayer::new().for_async_openai(http);
    /// let client = async_openai::Client::new().with_http_service(retrying);
    /// # Ok::<_, reqwest::Error>(())
    /// ```
    #[cfg(feature = "async-openai")]
    pub fn for_async_openai(
        self,
        client: Client,
    ) -> BoxCloneSyncService<HttpRequestFactory, Response, OpenAIError> {
        let is_rebuilt = |head: &Parts| head.extensions.get::<HttpRequestFactory>().is_some();
        let own = self.setup.repeat_if.clone();
        let layer = self.repeat_if(move |head| {
            is_rebuilt(head) || own.as_ref().is_some_and(|allows| allows(head))
        });
        let client = ReqwestClient::new(client);
        let client = service_fn(move |request| with_new_body(request, client.clone()));
        let retry = layer.for_http().for_an_sdk().layer(client);
        BoxCloneSyncService::new(service_fn(move |factory: HttpRequestFactory| {
            let retry = retry.clone();
            async move {
                let mut request = factory.build().await?;
                let mut extensions = Extensions::new();
                if request.body_mut().take_if(|body| body.as_bytes().is_none()).is_some() {
                    extensions.insert(factory);
                }
                send(retry, request, extensions, |error| BoxError::from(error).into()).await
            }
        }))
    }

    /// `client` with this layer as its last middleware, so that its others see each call once. It
    /// may be a plain `reqwest::Client`, and rig takes the result. Needs the `reqwest-middleware`
    /// feature.
    ///
    /// ```
    /// # use tower_retry_hook::ModelRetryLayer;
    /// // A redirect would take a key such as `x-api-key` to another origin.
    /// let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
    /// let client = ModelRetryLayer::new().for_reqwest_middleware(http);
    /// # Ok::<_, reqwest::Error>(())
    /// ```
    #[cfg(feature = "reqwest-middleware")]
    pub fn for_reqwest_middleware(
        self,
        client: impl Into<reqwest_middleware::ClientWithMiddleware>,
    ) -> reqwest_middleware::ClientWithMiddleware {
        let client = client.into();
        let retry = self.for_http().for_an_sdk().layer(ReqwestClient::new(client.as_ref().clone()));
        reqwest_middleware::ClientBuilder::from_client(client).with(Retrying(retry)).build()
    }
}

/// `failed` converts our error to the SDK's.
async fn send<E: From<reqwest::Error>>(
    retry: HttpRetry,
    request: Request,
    extensions: Extensions,
    failed: fn(ModelError) -> E,
) -> Result<Response, E> {
    let with_url = http::Response::builder().url(request.url().clone());
    let mut request = http::Request::try_from(request)?;
    request.extensions_mut().extend(extensions);
    let mut response = match retry.oneshot(request).await {
        Ok(response) => response,
        Err(error) if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) => {
            // Only an error of reqwest's says `is_timeout`, and reading a body is the one way to make one.
            let failing = Body::wrap(ModelBody::new(Box::new(error.clone()), None));
            let read = Response::from(http::Response::new(failing)).bytes().await;
            return Err(read.map_or_else(E::from, |_| failed(error)));
        }
        Err(error) => return Err(failed(error)),
    };
    response.extensions_mut().extend(with_url.extensions_ref().cloned().unwrap_or_default());
    Ok(response.map(Body::wrap).into())
}

/// Sends one attempt, with a body from its factory if it has one.
#[cfg(feature = "async-openai")]
async fn with_new_body(
    mut request: http::Request<Body>,
    client: ReqwestClient,
) -> Result<http::Response<Body>, BoxError> {
    if let Some(factory) = request.extensions_mut().remove::<HttpRequestFactory>() {
        let (head, body) = http::Request::<Body>::try_from(factory.build().await?)?.into_parts();
        // They have the new body's boundary and length.
        for name in [CONTENT_TYPE, CONTENT_LENGTH] {
            if let Some(value) = head.headers.get(&name) {
                request.headers_mut().insert(name, value.clone());
            }
        }
        *request.body_mut() = body;
    }
    Ok(client.oneshot(request).await?)
}

#[cfg(feature = "reqwest-middleware")]
struct Retrying(HttpRetry);

/// A retry does not call `Next`, which is borrowed for this call, because a stream may be retried after
/// the call has returned.
#[cfg(feature = "reqwest-middleware")]
#[async_trait::async_trait]
impl reqwest_middleware::Middleware for Retrying {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        // A body that streams is an upload, which may be too large to keep.
        if request.body().is_some_and(|body| body.as_bytes().is_none()) {
            return next.run(request, extensions).await;
        }
        send(self.0.clone(), request, extensions.clone(), reqwest_middleware::Error::middleware)
            .await
    }
}
