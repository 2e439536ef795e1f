use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::{Buf, BufMut, Bytes};
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, request::Parts};
use http_body::Body;
use tokio::time::{Instant, timeout_at};
use tower::Service;
use tower_layer::Layer;

use super::{ModelRetry, ModelRetryLayer, call::Call, config::Values, service::release};
use crate::{
    base::{BoxError, duration},
    hook::{Decision, RetryPolicy, Verdict},
    model::{ModelBody, ModelError, ModelRequest, ModelResponse},
    policy::ModelAttempt,
    wire::ErrorKind,
};

type Predicate = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;

/// [`ModelRetryLayer`] for a stack that speaks [`http::Request`], such as a proxy.
///
/// It buffers each request's body once, up to `max_request_bytes`. The response is that of
/// [`ModelResponse::into_http`].
///
/// Model calls, embeddings, token counts and idempotent methods are retried as usual. Any other
/// request, such as an upload or a new batch, is retried only if it
/// [was never sent](ModelError::is_unsent), unless [`repeat_if`](Self::repeat_if) allows more.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// # let client = Provider::new([Turn::status(503), Turn::answer("Hello")]);
/// # let request = http::Request::from(request).map(http_body_util::Full::new);
/// let service = tower::ServiceBuilder::new().layer(ModelRetryLayer::new().for_http()).service(client);
///
/// let response: http::Response<ModelBody> = service.oneshot(request).await?;
/// assert_eq!(response.status(), 200);
/// # Ok(()) }
/// ```
pub struct HttpRetryLayer<B> {
    inner: ModelRetryLayer<B>,
    repeat_if: Option<Predicate>,
}

impl<B> HttpRetryLayer<B> {
    pub(super) fn new(inner: ModelRetryLayer<B>) -> Self {
        Self { inner, repeat_if: None }
    }

    /// Counts the requests for which `predicate` holds as safe to repeat too.
    pub fn repeat_if(mut self, predicate: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.repeat_if = Some(Arc::new(predicate));
        self
    }
}

impl<S, B> Layer<S> for HttpRetryLayer<B>
where
    ModelRetryLayer<B>: Layer<S, Service = ModelRetry>,
{
    type Service = HttpRetry;

    fn layer(&self, client: S) -> HttpRetry {
        HttpRetry { inner: self.inner.layer(client), repeat_if: self.repeat_if.clone() }
    }
}

/// The service that [`HttpRetryLayer`] makes.
#[derive(Clone)]
pub struct HttpRetry {
    inner: ModelRetry,
    repeat_if: Option<Predicate>,
}

impl<B> Service<Request<B>> for HttpRetry
where
    B: Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<ModelBody>;
    type Error = ModelError;
    type Future = BoxFuture<'static, Result<Response<ModelBody>, ModelError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        let allowed = self.repeat_if.as_ref().is_some_and(|repeat_if| repeat_if(&head));
        let (plan, ready) =
            (self.inner.plan.for_call(&head.extensions), self.inner.client.take_ready());
        async move {
            let plan = plan?;
            let mut request =
                ModelRequest::from(Request::from_parts(head, buffer(body, &plan.values).await?));
            if !allowed && !request.profile().repeatable {
                request.extensions_mut().insert(OnlyIfUnsent);
            }
            release(Call::start(plan, ready, request)).await.map(ModelResponse::into_http)
        }
        .boxed()
    }
}

/// Reads a request's body, under the same limits on time as a response's.
async fn buffer<B: Body<Error: Into<BoxError>>>(
    body: B,
    values: &Values,
) -> Result<Bytes, ModelError> {
    let (mut body, mut bytes, limit) = (pin!(body), Vec::new(), values.max_request_bytes);
    let too_large = || {
        let message = format!("the request's body is over {limit} bytes (see `max_request_bytes`)");
        ModelError::new(ErrorKind::RequestTooLarge, message)
    };
    let unreadable = |cause: BoxError| {
        ModelError::new(ErrorKind::InvalidRequest, "the request's body broke off or took too long")
            .caused_by(cause)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let latest = duration::after(Instant::now(), values.call_timeout);
    loop {
        let deadline = duration::after(Instant::now(), values.gap_timeout).min(latest);
        let next = timeout_at(deadline, poll_fn(|cx| body.as_mut().poll_frame(cx))).await;
        let Some(frame) = next.map_err(|elapsed| unreadable(elapsed.into()))? else {
            return Ok(bytes.into());
        };
        if let Ok(data) = frame.map_err(|error| unreadable(error.into()))?.into_data() {
            if data.remaining() > limit - bytes.len() {
                return Err(too_large());
            }
            bytes.put(data);
        }
    }
}

/// The outermost policy, and the extension that turns it on.
#[derive(Clone)]
pub(super) struct OnlyIfUnsent;

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for OnlyIfUnsent {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let forbidden = matches!(attempt.verdict(), Verdict::Retry(_))
            && attempt.request().extensions().get::<Self>().is_some()
            && !attempt.failure().is_some_and(ModelError::is_unsent);
        if forbidden { Verdict::Stop } else { Verdict::Pass }.into()
    }

    fn name(&self) -> &'static str {
        "repeat_if"
    }
}

impl<B> Clone for HttpRetryLayer<B> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), repeat_if: self.repeat_if.clone() }
    }
}

impl<B> fmt::Debug for HttpRetryLayer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HttpRetryLayer").field(&self.inner).finish()
    }
}

impl fmt::Debug for HttpRetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HttpRetry").field(&self.inner).finish()
    }
}
