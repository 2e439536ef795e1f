use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::Response;
use http_body::Body;
use tower::Service;
use tower_layer::Layer;

use super::{Exchange, ReadSettings, SyncErased, send};
use crate::{
    base::{BoxError, duration, is_service::IsService},
    model::{ModelError, ModelRequest, ModelResponse},
    wire::ErrorKind,
};

/// Reads a provider's wire format, and holds the response back until there is something to judge.
///
/// It decides nothing: it classifies failures and says when an answer is whole. Use it to build a
/// stack by hand. [`ModelRetryLayer`](crate::ModelRetryLayer) has it built in, and only that can
/// restart, resume, or show the policies the end of a live answer.
///
/// ```
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_retry_hook::{
///     ReadReplyLayer, RetryHookLayer, StallTimeoutLayer, TransportLayer, policy,
///     testing::{self, Provider, Turn},
/// };
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let model = ServiceBuilder::new()
///     .layer(RetryHookLayer::new().policy(policy::transient()))
///     .layer(ReadReplyLayer::new())
///     .layer(StallTimeoutLayer::default())
///     .layer(TransportLayer::new())
///     .service(Provider::new([Turn::silence(), Turn::answer("Hello")]));
///
/// # let request = tower_retry_hook::ModelRequest::from(testing::request(tower_retry_hook::Dialect::Chat, true));
/// assert_eq!(model.oneshot(request).await?.into_reply().await?.text(), "Hello");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ReadReplyLayer {
    settings: ReadSettings,
}

impl ReadReplyLayer {
    /// A layer with the default clocks and limits.
    pub const fn new() -> Self {
        Self { settings: ReadSettings::DEFAULT }
    }

    /// How long a response may go without model output. The default is 600 s, and zero is no limit.
    pub const fn no_output_timeout(mut self, limit: Duration) -> Self {
        self.settings.no_output = duration::timeout(limit);
        self
    }

    /// How long to wait for usage and the end marker after the finish reason. The default is 2 s,
    /// and zero is no limit.
    pub const fn finish_timeout(mut self, limit: Duration) -> Self {
        self.settings.finish = duration::timeout(limit);
        self
    }

    /// The largest event, or plain body. The default is 32 MiB.
    pub const fn max_event_bytes(mut self, limit: usize) -> Self {
        self.settings.max_event = limit;
        self
    }

    /// The most that is held of one response. The default is 64 MiB.
    pub const fn max_held_bytes(mut self, limit: usize) -> Self {
        self.settings.max_held = limit;
        self
    }

    /// Adds a rule that may give a failure another kind. The first rule that does so wins.
    pub fn classify<F>(mut self, rule: F) -> Self
    where
        F: Fn(&ModelError) -> Option<ErrorKind> + Send + Sync + 'static,
    {
        self.settings.rules.push(Arc::new(rule));
        self
    }
}

impl Default for ReadReplyLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S, B> Layer<S> for ReadReplyLayer
where
    S: IsService<ModelRequest, Ok = Response<B>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Into<BoxError>,
    B: Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Service = ReadReply;

    fn layer(&self, inner: S) -> ReadReply {
        ReadReply { inner: SyncErased::new(inner), settings: Arc::new(self.settings.clone()) }
    }
}

/// The service that [`ReadReplyLayer`] makes.
#[derive(Clone)]
pub struct ReadReply {
    inner: SyncErased,
    settings: Arc<ReadSettings>,
}

impl Service<ModelRequest> for ReadReply {
    type Response = ModelResponse;
    type Error = ModelError;
    type Future = BoxFuture<'static, Result<ModelResponse, ModelError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        self.inner.get_mut().poll_ready(cx).map_err(|error| self.settings.not_ready(error, None))
    }

    fn call(&mut self, request: ModelRequest) -> Self::Future {
        let exchange = Exchange::new(request.clone(), self.settings.clone(), 1);
        let sent = send(self.inner.get_mut(), Ok(request), exchange, None);
        async { sent.await.read_on().await.into_outcome() }.boxed()
    }
}

impl fmt::Debug for ReadReplyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadReplyLayer").finish_non_exhaustive()
    }
}

impl fmt::Debug for ReadReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadReply").finish_non_exhaustive()
    }
}
