use std::{
    marker::PhantomData,
    task::{Context, Poll},
    time::Duration,
};

use futures::Stream;
use http::Response;
use http_body::Body;
use tower::{Layer, Service};

use super::{
    Bodies, Held, HeldBody, HeldFuture, HeldStream, ResponseFuture, StallBody, StallStream,
    Stalled, Streams, Watch, Watchdog, future::IsStream,
};
use crate::base::{BoxError, duration, is_service::IsService, setting, setting::ConfigError};

/// Fails a response that does not start, or does not go on, in time. The default limit is 90 s.
///
/// Over HTTP, errors are boxed as in `tower::timeout`: downcast them to [`Stalled`](super::Stalled).
#[derive(Clone, Copy, Debug)]
pub struct StallTimeoutLayer<Kind = Bodies> {
    limit: Duration,
    kind: PhantomData<Kind>,
}

impl StallTimeoutLayer {
    /// Allows `limit` for the head and first chunk together, then for each later chunk. Zero means
    /// no limit.
    pub const fn new(limit: Duration) -> Self {
        Self { limit, kind: PhantomData }
    }

    /// Takes the limit from `RETRY_STALL_TIMEOUT_MS`, else `PI_RETRY_STALL_TIMEOUT_MS`, else the
    /// default.
    ///
    /// # Errors
    ///
    /// If [`parse_timeout`] rejects the value.
    pub fn from_env() -> Result<Self, ConfigError> {
        let set = VARIABLES.iter().find_map(|name| Some((name, setting::variable(name)?)));
        let limit = set.map(|(name, value)| parse_timeout(name, &value)).transpose()?.flatten();
        Ok(limit.map_or_else(Self::default, Self::new))
    }

    /// Wraps a service that returns any [`Stream`](futures::Stream). Its response becomes a
    /// [`StallStream`](super::StallStream), or a [`HeldStream`](super::HeldStream) if it is held.
    ///
    /// The service keeps its error type, which needs `From<Stalled>`. `BoxError` and `io::Error`
    /// have it.
    pub const fn for_streams(self) -> StallTimeoutLayer<Streams> {
        StallTimeoutLayer { limit: self.limit, kind: PhantomData }
    }
}

impl<Kind> StallTimeoutLayer<Kind> {
    /// Holds each response back until its first chunk, or its end. A stall before that, or an error
    /// of the body, is then the service's error, which a retry layer above can see.
    ///
    /// Any chunk counts. [`RetryHookLayer::for_models`](crate::RetryHookLayer::for_models) needs no
    /// such hold, since it waits for the model's first word by itself.
    ///
    /// For a stream of `Result`s, see [`hold_until_first_ok`](StallTimeoutLayer::hold_until_first_ok).
    pub const fn hold_until_first_chunk(self) -> StallTimeoutLayer<Held<Kind>> {
        StallTimeoutLayer { limit: self.limit, kind: PhantomData }
    }
}

impl StallTimeoutLayer<Streams> {
    /// As [`hold_until_first_chunk`](Self::hold_until_first_chunk), for a stream of `Result`s. If
    /// the first is an `Err`, that becomes the service's error too.
    ///
    /// Each item is then one `Result` inside another, which `.map(|item| item?)` flattens.
    pub const fn hold_until_first_ok(self) -> StallTimeoutLayer<Held<Streams, true>> {
        StallTimeoutLayer { limit: self.limit, kind: PhantomData }
    }
}

impl Default for StallTimeoutLayer {
    fn default() -> Self {
        Self::new(Duration::from_secs(90))
    }
}

impl<S, Kind> Layer<S> for StallTimeoutLayer<Kind> {
    type Service = StallTimeout<S, Kind>;

    fn layer(&self, inner: S) -> Self::Service {
        StallTimeout { inner, limit: self.limit, kind: PhantomData }
    }
}

/// The variables that set the stall timeout, strongest first.
pub(crate) const VARIABLES: [&str; 2] = ["RETRY_STALL_TIMEOUT_MS", "PI_RETRY_STALL_TIMEOUT_MS"];

/// Reads the value of a timeout flag or variable called `setting`.
///
/// A bare number is milliseconds, and `90s` or `2m` work too. `0`, `off` and `false` disable the
/// timeout, which gives [`Duration::MAX`]. A blank value is unset, which gives `None`.
///
/// ```
/// use std::time::Duration;
/// use tower_retry_hook::stall::parse_timeout;
///
/// let flag = "--retry-stall-timeout-ms";
/// assert_eq!(parse_timeout(flag, "1500"), Ok(Some(Duration::from_millis(1500))));
/// assert_eq!(parse_timeout(flag, " OFF "), Ok(Some(Duration::MAX)));
/// assert!(parse_timeout(flag, "soon").unwrap_err().to_string().contains(flag));
/// ```
///
/// # Errors
///
/// For anything else.
pub fn parse_timeout(setting: &str, value: &str) -> Result<Option<Duration>, ConfigError> {
    if value.trim().is_empty() {
        return Ok(None);
    }
    if setting::is_off(value) {
        return Ok(Some(duration::NEVER));
    }
    let expected = "milliseconds, a duration such as `90s` or `2m`, or `0`, `off` or `false`";
    setting::duration(value, Some(duration::MILLISECOND))
        .map(|limit| Some(duration::timeout(limit)))
        .ok_or_else(|| ConfigError::invalid(setting, value, expected))
}

/// The service that [`StallTimeoutLayer`](super::StallTimeoutLayer) makes.
#[derive(Clone, Debug)]
pub struct StallTimeout<S, Kind = Bodies> {
    pub(super) inner: S,
    pub(super) limit: Duration,
    pub(super) kind: PhantomData<Kind>,
}

impl<S: IsService<Req>, Req: Timed<S, Kind>, Kind> Service<Req> for StallTimeout<S, Kind> {
    type Response = Req::Response;
    type Error = Req::Error;
    type Future = Req::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Req::poll_inner(&mut self.inner, cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        request.send(&mut self.inner, self.limit)
    }
}

/// A request whose response from `S` this `Kind` of layer can watch. It cannot be named from outside.
///
/// It lets one implementation of `Service` serve all kinds. With several, the compiler would not say
/// which bound a stack fails to meet.
pub trait Timed<S, Kind> {
    type Response;
    type Error;
    type Future: Future<Output = Result<Self::Response, Self::Error>>;

    fn poll_inner(inner: &mut S, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>>;
    fn send(self, inner: &mut S, limit: Duration) -> Self::Future;
}

/// Implements `Timed` for one kind. `$finish` makes the future from that of the response's head.
macro_rules! service {
    (
        <$($param:ident),*> $Kind:ty, where [$($bounds:tt)*]
        -> Result<$Response:ty, $Error:ty>, $Future:ty = |$head:ident| $finish:expr
    ) => {
        impl<S: IsService<Req>, Req, $($param),*> Timed<S, $Kind> for Req
        where
            $($bounds)*
        {
            type Response = $Response;
            type Error = $Error;
            type Future = $Future;

            fn poll_inner(inner: &mut S, cx: &mut Context<'_>) -> Poll<Result<(), $Error>> {
                inner.poll_ready(cx).map_err(Into::into)
            }

            fn send(self, inner: &mut S, limit: Duration) -> Self::Future {
                let $head = ResponseFuture::new(inner.call(self), Watchdog::new(limit));
                $finish
            }
        }
    };
}

service! {
    <> Bodies, where [S::Ok: Watch, S::Err: Into<BoxError>]
    -> Result< <S::Ok as Watch>::Watched, BoxError>, ResponseFuture<S::Future, Bodies> = |head| head
}

service! {
    <> Streams, where [S::Response: IsStream, S::Error: From<Stalled>]
    -> Result<StallStream<S::Response>, S::Error>, ResponseFuture<S::Future, Streams> = |head| head
}

type HeldBodies<F, B> =
    HeldFuture<ResponseFuture<F, Bodies>, Response<StallBody<B>>, Response<HeldBody<B>>, BoxError>;
type HeldStreams<F, S, E> =
    HeldFuture<ResponseFuture<F, Streams>, StallStream<S>, HeldStream<S>, E>;

service! {
    <B> Held<Bodies>,
    where [S::Ok: Watch<Watched = Response<StallBody<B>>>, S::Err: Into<BoxError>, B: Body<Error: Into<BoxError>>]
    -> Result<Response<HeldBody<B>>, BoxError>, HeldBodies<S::Future, B>
    = |head| HeldFuture::new(head, HeldBody::hold, HeldBody::poll_first)
}

service! {
    <> Held<Streams>, where [S::Response: IsStream + Stream, S::Error: From<Stalled>]
    -> Result<HeldStream<S::Response>, S::Error>, HeldStreams<S::Future, S::Response, S::Error>
    = |head| HeldFuture::new(head, HeldStream::hold, HeldStream::poll_first)
}

service! {
    <T, E> Held<Streams, true>,
    where [S::Response: IsStream + Stream<Item = Result<T, E>>, S::Error: From<Stalled> + From<E>]
    -> Result<HeldStream<S::Response>, S::Error>, HeldStreams<S::Future, S::Response, S::Error>
    = |head| HeldFuture::new(head, HeldStream::hold, HeldStream::poll_first_ok)
}
