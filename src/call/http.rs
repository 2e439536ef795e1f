use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, BufMut, Bytes};
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, header};
use http_body::Body;
use tokio::time::{Instant, sleep_until, timeout_at};
use tower::{Layer, Service};

use super::{Call, ModelRetry, ModelRetryLayer, live};
use crate::{
    base::{
        BoxError,
        duration::{NEVER, SECOND, after},
        history::History,
    },
    config::Resolved,
    model::{
        Additions, Allowed, Deadline, ModelBody, ModelError, ModelRequest, ModelResponse,
        NextPiece, Outcome, Pieces, View, read::FirstHead,
    },
    wire::{ErrorKind, OwnEvents},
};

/// [`ModelRetryLayer`] for a stack that speaks [`http::Request`], such as a proxy.
///
/// It buffers each request's body once, up to `max_request_bytes`. The response is that of
/// [`into_http`](crate::ModelResponse::into_http), but an answer that a policy rejected is an `Err`.
///
/// It gets all of a client's traffic, so a `POST` to a path that is not known is retried only if it
/// [was never sent](ModelError::is_unsent), unless [`repeat_if`](ModelRetryLayer::repeat_if) allows more.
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
    options: Options,
}

#[derive(Clone, Copy, Default)]
struct Options {
    fail_on_rejection: bool,
    error_events: bool,
    explains_breaks: bool,
    pass_bad_samples: bool,
}

impl<B> ModelRetryLayer<B> {
    /// The same layer for a stack that speaks [`http::Request`] and [`http::Response`].
    pub fn for_http(self) -> HttpRetryLayer<B> {
        HttpRetryLayer { inner: self, options: Options::default() }
    }
}

impl<B> HttpRetryLayer<B> {
    /// Returns an `Err` in place of a 200 in which the provider reports an error, as for an answer
    /// that a policy rejected.
    ///
    /// Otherwise such a 200 is handed over as it came, with the [`ModelError`] among its extensions.
    pub fn fail_on_rejection(mut self) -> Self {
        self.options.fail_on_rejection = true;
        self
    }

    /// Hands over an answer that is still empty or malformed after `max_resamples`, as the client
    /// would get it without a proxy. It changes nothing for a call that has a judge or a closure.
    pub fn pass_bad_samples(mut self) -> Self {
        self.options.pass_bad_samples = true;
        self
    }

    /// Ends a stream that fails after its release with an error event in its dialect, which an SDK
    /// raises with the reason. The body's own error still follows.
    ///
    /// If it is the provider's connection that broke, there is only the body's error, so that the
    /// client raises what it would without this layer.
    pub fn with_error_events(mut self) -> Self {
        self.options.error_events = true;
        self
    }

    /// An SDK shows an error event, but not the cause of a body's error. So it gets one even where
    /// the provider's connection broke.
    #[cfg(any(feature = "async-openai", feature = "reqwest-middleware"))]
    pub(super) fn for_an_sdk(mut self) -> Self {
        self.options.explains_breaks = true;
        self.fail_on_rejection().with_error_events()
    }

    /// Never leaves a stream's client without a byte for longer than `interval`, once the provider
    /// has answered with a 200. This is the setting `keep_alive`. A client that states its timeout, as
    /// OpenAI's and Anthropic's SDKs do, gets half of that if it is shorter.
    ///
    /// That head is then handed over, filler follows, and the call goes on behind it. So a failure
    /// can no longer be a status, and comes as with [`with_error_events`](Self::with_error_events).
    /// A plain response is never padded, and a stream that is quicker gets nothing added.
    pub fn with_keep_alive(mut self, interval: Duration) -> Self {
        self.inner = self.inner.keep_alive(interval);
        self
    }
}

impl<S, B> Layer<S> for HttpRetryLayer<B>
where
    ModelRetryLayer<B>: Layer<S, Service = ModelRetry>,
{
    type Service = HttpRetry;

    fn layer(&self, client: S) -> HttpRetry {
        HttpRetry { inner: self.inner.layer(client), options: self.options }
    }
}

/// The service that [`HttpRetryLayer`] makes.
#[derive(Clone)]
pub struct HttpRetry {
    inner: ModelRetry,
    options: Options,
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
        let Options { fail_on_rejection, error_events, explains_breaks, pass_bad_samples } =
            self.options;
        let resolved = self.inner.resolved.for_call(&head.extensions);
        let ready = self.inner.client.take_ready();
        let started = Instant::now();
        async move {
            let resolved = resolved?;
            let deadline = Deadline::new(started, resolved.values.call_timeout);
            let body = deadline.guard(pin!(buffer(body, &resolved))).await;
            let body = body.map_err(|late| unreadable(ModelError::raw(late).into()))??;
            let request = ModelRequest::from(Request::from_parts(head, body));
            let keep_alive = keep_alive_interval(&request, resolved.values.keep_alive);
            let allowed = Allowed { keep_alive, explains_breaks };
            let mut call = Call::new(resolved, ready, request, true, started);
            call.passes_bad_samples = pass_bad_samples;
            let mut response = match keep_alive {
                NEVER => Box::pin(live::start(call)).await?,
                _ => match run_kept_alive(call, started, allowed).await {
                    Released::InTime(outcome) => outcome?,
                    Released::HeadOnly(response) => return Ok(response),
                },
            };
            let is_rejected = response.error().is_some_and(|e| e.kind() == ErrorKind::Rejected);
            if is_rejected || fail_on_rejection && response.status().is_success() {
                response = response.into_result()?;
            }
            Ok(response.into_http_with((error_events || keep_alive != NEVER).then_some(allowed)))
        }
        .boxed()
    }
}

/// Reads a request's body, under the same limit on gaps as a response's.
async fn buffer<B: Body<Error: Into<BoxError>>>(
    body: B,
    resolved: &Resolved,
) -> Result<Bytes, ModelError> {
    let mut body = pin!(body);
    let mut bytes = Vec::new();
    let limit = resolved.values.max_request_bytes;
    let too_large = || {
        let message = format!("the request's body is over {limit} bytes (see `max_request_bytes`)");
        ModelError::new(ErrorKind::RequestTooLarge, message)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    loop {
        let deadline = after(Instant::now(), resolved.reading.gap.limit);
        let next = timeout_at(deadline, poll_fn(|cx| body.as_mut().poll_frame(cx))).await;
        let Some(frame) = next.map_err(|elapsed| unreadable(elapsed.into()))? else {
            return Ok(bytes.into());
        };
        if let Ok(mut data) = frame.map_err(|error| unreadable(error.into()))?.into_data() {
            if data.remaining() > limit - bytes.len() {
                return Err(too_large());
            } else if bytes.is_empty() && body.is_end_stream() {
                // For `Bytes`, this is not a copy.
                return Ok(data.copy_to_bytes(data.remaining()));
            }
            // The declared length may be false, so only a limited amount is reserved for it.
            bytes.reserve(data.remaining() + body.size_hint().lower().min(1 << 20) as usize);
            bytes.put(data);
        }
    }
}

fn unreadable(cause: BoxError) -> ModelError {
    ModelError::new(ErrorKind::InvalidRequest, "the request's body broke off or took too long")
        .caused_by(cause)
}

clone_fields!(HttpRetryLayer<B> { inner, options });

debug_as!(HttpRetryLayer<B>, inner = inner);

debug_as!(HttpRetry, inner = inner);

// Keep-alive hands over a stream's head before its answer, so that the client's own clock does not
// run out.

enum Released {
    InTime(Outcome),
    /// The call goes on in this response's body.
    HeadOnly(Response<ModelBody>),
}

/// The `configured` interval, or half of a timeout that the client states if that is shorter.
fn keep_alive_interval(request: &ModelRequest, configured: Duration) -> Duration {
    if !request.profile().stream || configured == NEVER {
        return NEVER;
    }
    request
        .clients_timeout()
        .map_or(configured, |timeout| configured.min((timeout / 2).max(SECOND / 10)))
}

/// Runs a call up to its release, or until `keep_alive` has passed and some attempt has had a head.
async fn run_kept_alive(mut call: Box<Call>, started: Instant, allowed: Allowed) -> Released {
    let first_head = Arc::new(FirstHead::new());
    call.first_head = Some(Arc::downgrade(&first_head));
    let mut running = live::start(call).boxed();
    let mut due = pin!(sleep_until(after(started, allowed.keep_alive)));
    let first = poll_fn(|cx| {
        if let Poll::Ready(outcome) = running.poll_unpin(cx) {
            return Poll::Ready(Ok(outcome));
        }
        ready!(due.as_mut().poll(cx));
        // The head is set only while the call is being polled, so no wake-up is needed for it.
        first_head.get().cloned().map_or(Poll::Pending, |head| Poll::Ready(Err(head)))
    });
    let (mut head, request) = match first.await {
        Ok(outcome) => return Released::InTime(outcome),
        Err(early) => early,
    };
    let writer = || request.own_events(&head.headers).expect("only a stream's head is offered");
    let mut additions = Additions::new(writer(), request.clone(), allowed);
    // The client has already waited a whole interval, so the first filler goes at once.
    additions.due = Some(Instant::now());
    let body = ModelBody::new(Box::new(BehindHead::Waiting(running, writer())), Some(additions));
    head.headers.remove(header::CONTENT_LENGTH);
    head.extensions.insert(History::default());
    head.extensions.insert(request);
    Released::HeadOnly(Response::from_parts(head, body))
}

enum BehindHead {
    /// The call is still running. The writer adds filler in the format that the head announced.
    Waiting(BoxFuture<'static, Outcome>, OwnEvents),
    Answering(Box<dyn Pieces>),
}

impl Pieces for BehindHead {
    fn poll_piece(&mut self, cx: &mut Context<'_>, view: View) -> Poll<NextPiece> {
        loop {
            match self {
                Self::Waiting(running, announced) => {
                    let answer =
                        ready!(running.poll_unpin(cx)).and_then(|r| as_announced(r, announced));
                    *self = Self::Answering(answer.unwrap_or_else(|error| Box::new(error)));
                }
                Self::Answering(answer) => return answer.poll_piece(cx, view),
            }
        }
    }

    fn is_between_events(&self) -> bool {
        match self {
            Self::Waiting(..) => true,
            Self::Answering(answer) => answer.is_between_events(),
        }
    }
}

/// The body of `response`, if it fits the head that the caller already has.
fn as_announced(
    response: ModelResponse,
    announced: &OwnEvents,
) -> Result<Box<dyn Pieces>, ModelError> {
    let response = response.into_result()?;
    let headers = response.headers();
    let is_encoded = headers.get(header::CONTENT_ENCODING).is_some_and(|how| how != "identity");
    let own = response.request().own_events(headers);
    if is_encoded || !own.is_some_and(|own| own.has_the_layout_of(announced)) {
        let message = "a retry was answered in another form than the stream that had begun";
        return Err(ModelError::new(ErrorKind::CannotResume, message));
    }
    Ok(response.into_pieces())
}
