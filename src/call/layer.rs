use std::{
    marker::PhantomData,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, request::Parts};
use http_body::Body;
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt};

use super::{Call, live};
use crate::{
    base::{BoxError, is_service::IsService, setting::ConfigError},
    client::transport::TransportLayer,
    config::{Config, ModelChain, Resolved, Setup, with_keys},
    hook::{RetryHookLayer, chain_methods},
    model::{
        Candidate, Continuation, Delivery, ModelError, ModelRequest, ModelResponse,
        read::{Form, ModelAnswer, SyncErased},
    },
    policy,
    route::Health,
    wire::{ErrorKind, Reply},
};

/// The loop of a model call, with good defaults: it reads each answer, asks the policies, and
/// recovers, also after output has begun.
///
/// [`RetryHookLayer::for_models`] makes one for any `Service<ModelRequest>`. [`new`](Self::new) makes
/// the same layer for an HTTP client, with a [`TransportLayer`] below it. Your policies outrank the
/// defaults, which are [`policy::transient`], [`policy::bad_sample`], [`policy::server_wait`] and
/// [`policy::failure_backoff`].
///
/// `B` is the client's request body, or else [`Models`]. It is inferred where the layer meets its
/// service, so a function that only builds the layer is written `fn layer<B>() -> ModelRetryLayer<B>`.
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
    pub(super) setup: Setup,
    body: PhantomData<fn() -> B>,
}

/// Marks a [`ModelRetryLayer`] whose service takes a [`ModelRequest`]. `Via` is inferred.
#[derive(Debug)]
pub struct Models<Via = ()>(PhantomData<Via>);

impl RetryHookLayer<ModelRequest, Candidate, ModelError> {
    /// The layer for calls to a model, over any `Service<ModelRequest>`. It has all the methods and
    /// defaults of [`ModelRetryLayer`].
    ///
    /// The service may answer with an [`http::Response`], a [`Reply`], or a `Stream` of text or of
    /// [`Event`](crate::Event)s, each of which may be in a `Result`. A stream of text is whole where
    /// it ends, and one of events at its `Finish`. The service's errors are read by their words,
    /// unless they are [`ModelError`]s.
    ///
    /// A [`StallTimeoutLayer`](crate::StallTimeoutLayer) below means what the setting
    /// [`stall_timeout`](ModelRetryLayer::stall_timeout) does.
    ///
    /// ```
    /// use serde_json::json;
    /// use tower::{BoxError, ServiceBuilder, ServiceExt};
    /// use tower_retry_hook::{ModelRequest, Reply, RetryHookLayer};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), BoxError> {
    /// let model = ServiceBuilder::new()
    ///     .layer(RetryHookLayer::for_models().retry_if_reply(|reply| reply.text().len() < 5).times(2))
    ///     .service_fn(async |request: ModelRequest| {
    ///         Ok::<_, BoxError>(Reply::from(request.messages()[0].text().to_uppercase()))
    ///     });
    ///
    /// let request = ModelRequest::chat(&json!({"messages": [{"role": "user", "content": "Hello"}]}))?;
    /// assert_eq!(model.oneshot(request).await?.into_reply().await?.text(), "HELLO");
    /// # Ok(()) }
    /// ```
    pub fn for_models<Via>() -> ModelRetryLayer<Models<Via>> {
        ModelRetryLayer::new()
    }
}

impl<B> ModelRetryLayer<B> {
    /// A layer with the default policies, clocks and limits.
    pub fn new() -> Self {
        Self { setup: Setup::default(), body: PhantomData }
    }

    chain_methods!(ModelRequest, Candidate, ModelError);

    /// Adds [`policy::retry_if_reply`], which sees the whole answer even if it streams.
    ///
    /// It has no limit unless [`times`](Self::times) follows, or `max_retries` is set.
    pub fn retry_if_reply(
        self,
        predicate: impl Fn(&Reply) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy(policy::retry_if_reply(predicate))
    }

    /// Turns [`health`](Self::health) on, with a [`Health`] that you can read, or share with other
    /// layers.
    pub fn with_health(mut self, health: Health) -> Self {
        self.setup.health = health;
        self.health(true)
    }

    /// Removes the default policies. The clocks and limits stay.
    pub fn without_defaults(mut self) -> Self {
        self.setup.without_defaults = true;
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
        self.setup.rules.push(Arc::new(rule));
        self
    }

    /// Counts the requests for which `predicate` holds as safe to repeat, such as those whose MCP
    /// tools only read.
    ///
    /// Otherwise an upload or a new batch is sent again only if it was never sent. So is a request
    /// that lets the provider act on the outside world, or adds to a stored conversation, unless it
    /// was refused or its answer shows that no such tool had begun.
    pub fn repeat_if(mut self, predicate: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.setup.repeat_if = Some(Arc::new(predicate));
        self
    }

    /// Applies what `config` sets, over what was set before.
    ///
    /// # Errors
    ///
    /// If a fallback's URL is not valid, or the variable that should hold its key is not set.
    pub fn config(mut self, config: &Config) -> Result<Self, ConfigError> {
        self.setup.apply(config)?;
        Ok(self)
    }

    fn chain_mut(&mut self) -> &mut ModelChain {
        &mut self.setup.chain
    }
}

macro_rules! setters {
    ($given:ident; $($group:ident {
        $($(#[$doc:meta])* $key:ident: $type:ty, $kind:ident $(= $default:expr)?;)*
    })*) => {
        /// Settings. A [`Config`] has the same ones.
        impl<B> ModelRetryLayer<B> {
            $($(
                $(#[$doc])*
                pub fn $key(mut self, value: $type) -> Self {
                    self.setup.config = self.setup.config.$key(value);
                    self
                }
            )*)*
        }
    };
}

with_keys!(setters);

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
        ModelRetry { client, resolved: Resolved::new(self.setup.clone(), Form::Http) }
    }
}

impl<S, Via> Layer<S> for ModelRetryLayer<Models<Via>>
where
    S: IsService<ModelRequest> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Ok: ModelAnswer<Via>,
    S::Err: Into<BoxError>,
    Via: 'static,
{
    type Service = ModelRetry;

    fn layer(&self, service: S) -> ModelRetry {
        let client = SyncErased::new(service.map_response(S::Ok::into_response));
        ModelRetry { client, resolved: Resolved::new(self.setup.clone(), S::Ok::FORM) }
    }
}

impl<B> Default for ModelRetryLayer<B> {
    fn default() -> Self {
        Self::new()
    }
}

clone_fields!(ModelRetryLayer<B> { setup, body });

debug_as!(ModelRetryLayer<B>, policies = setup.chain);

/// The service that [`RetryHookLayer::for_models`](crate::RetryHookLayer::for_models) and
/// [`ModelRetryLayer`] make.
///
/// It is not generic over the service below, so it is easy to name in a struct. Dropping a response
/// future or a body ends its call at once.
#[derive(Clone)]
pub struct ModelRetry {
    pub(super) client: SyncErased,
    pub(super) resolved: Arc<Resolved>,
}

impl Service<ModelRequest> for ModelRetry {
    type Response = ModelResponse;
    type Error = ModelError;
    type Future = BoxFuture<'static, Result<ModelResponse, ModelError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        self.client
            .get_mut()
            .poll_ready(cx)
            .map_err(|error| self.resolved.reading.not_ready(error, None))
    }

    fn call(&mut self, request: ModelRequest) -> Self::Future {
        let ready = self.client.take_ready();
        match self.resolved.for_call(request.extensions()) {
            Ok(resolved) => {
                live::start(Call::new(resolved, ready, request, false, Instant::now())).boxed()
            }
            Err(error) => std::future::ready(Err(error)).boxed(),
        }
    }
}

debug_as!(ModelRetry, policies = resolved.chain);
