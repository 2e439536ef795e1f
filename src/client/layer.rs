use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower::Service;
use tower_layer::Layer;

use super::{
    Config, HttpRetryLayer, ModelRetry, TransportLayer,
    plan::{ModelChain, Plan, Recipe},
};
use crate::{
    base::{BoxError, setting::ConfigError},
    hook::chain_methods,
    model::{ModelError, ModelRequest, ModelResponse, read::SyncErased},
    policy,
    wire::{ErrorKind, Reply},
};

/// Retries, stall timeouts and the reading of replies, with good defaults, over any HTTP client.
///
/// It stacks [`RetryHookLayer`](crate::RetryHookLayer), [`ReadReplyLayer`](crate::ReadReplyLayer),
/// [`StallTimeoutLayer`](crate::StallTimeoutLayer) and [`TransportLayer`], and adds recovery after
/// output has begun. Your policies outrank the defaults, which are [`policy::transient`],
/// [`policy::bad_sample`], [`policy::server_wait`] and [`policy::failure_backoff`].
///
/// `B` is the client's request body. It is inferred where the layer meets the client, so a
/// function that only builds the layer is written `fn layer<B>() -> ModelRetryLayer<B>`.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// # let client = Provider::new([Turn::status(503), Turn::answer("Hm."), Turn::answer("A proper answer.")]);
/// let model = tower::ServiceBuilder::new()
///     .layer(ModelRetryLayer::new().retry_if_reply(|reply| reply.text().len() < 10).times(2))
///     .service(client);
///
/// let reply = model.oneshot(request).await?.into_reply().await?;
/// assert_eq!(reply.text(), "A proper answer.");
/// # Ok(()) }
/// ```
pub struct ModelRetryLayer<B> {
    pub(super) recipe: Recipe,
    body: PhantomData<fn() -> B>,
}

impl<B> ModelRetryLayer<B> {
    /// A layer with the default policies, clocks and limits.
    pub fn new() -> Self {
        Self { recipe: Recipe::new(), body: PhantomData }
    }

    chain_methods!(ModelRequest, ModelResponse, ModelError);

    /// Adds [`policy::retry_if_reply`], which sees the whole answer even if it streams.
    ///
    /// It has no limit unless [`times`](Self::times) follows.
    pub fn retry_if_reply(
        self,
        predicate: impl Fn(&Reply) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy(policy::retry_if_reply(predicate))
    }

    /// For unattended work: adds [`policy::patient`], and accepts any wait within `limit`.
    pub fn patient(self, limit: Duration) -> Self {
        self.max_wait(limit).retry_for(limit).policy(policy::patient(limit))
    }

    /// Removes the default policies. The clocks and limits stay.
    pub fn without_defaults(mut self) -> Self {
        self.recipe.defaults = false;
        self
    }

    /// Adds a rule that may give a failure another kind. The first rule that does so wins.
    ///
    /// ```
    /// # use tower::{Layer, ServiceExt};
    /// # use tower_retry_hook::{*, testing::{Provider, Turn}};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
    /// let provider = Provider::new([Turn::error(400, "warming_up", "Soon."), Turn::answer("Hello")]);
    /// let layer = ModelRetryLayer::new()
    ///     .classify(|error| (error.code() == Some("warming_up")).then_some(ErrorKind::Overload));
    ///
    /// assert!(layer.layer(provider).oneshot(request).await?.status().is_success());
    /// # Ok(()) }
    /// ```
    pub fn classify<F>(mut self, rule: F) -> Self
    where
        F: Fn(&ModelError) -> Option<ErrorKind> + Send + Sync + 'static,
    {
        self.recipe.settings.rules.push(Arc::new(rule));
        self
    }

    /// Applies what `config` sets, over what was set before.
    ///
    /// # Errors
    ///
    /// If a fallback's URL is not valid, or the variable that should hold its key is not set.
    pub fn config(mut self, config: &Config) -> Result<Self, ConfigError> {
        self.recipe.apply(config)?;
        Ok(self)
    }

    /// The same layer for a stack that speaks [`http::Request`] and [`http::Response`].
    pub fn for_http(self) -> HttpRetryLayer<B> {
        HttpRetryLayer::new(self)
    }

    fn chain_mut(&mut self) -> &mut ModelChain {
        &mut self.recipe.chain
    }
}

impl<S, B, ResBody> Layer<S> for ModelRetryLayer<B>
where
    S: Service<Request<B>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Into<BoxError>,
    B: From<Bytes> + 'static,
    ResBody: Body + Send + 'static,
    ResBody::Error: Into<BoxError>,
{
    type Service = ModelRetry;

    fn layer(&self, client: S) -> ModelRetry {
        let client = SyncErased::new(TransportLayer::new().layer(client));
        ModelRetry { client, plan: Arc::new(Plan::new(self.recipe.clone())) }
    }
}

impl<B> Default for ModelRetryLayer<B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<B> Clone for ModelRetryLayer<B> {
    fn clone(&self) -> Self {
        Self { recipe: self.recipe.clone(), body: PhantomData }
    }
}

impl<B> fmt::Debug for ModelRetryLayer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelRetryLayer")
            .field("policies", &self.recipe.chain)
            .finish_non_exhaustive()
    }
}
