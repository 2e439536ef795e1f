use std::{
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

pub(crate) use IsResponseOrNeedsForStreams as Watch;
use futures::Stream;
use http::Response;
use pin_project_lite::pin_project;

use super::{StallBody, StallStream, Stalled, Watchdog};
use crate::base::BoxError;

pin_project! {
    /// The response future of [`StallTimeout`](super::StallTimeout).
    #[derive(Debug)]
    pub struct ResponseFuture<F, Kind = Bodies> {
        // `None` after a stall.
        #[pin]
        inner: Option<F>,
        watchdog: Watchdog,
        kind: PhantomData<Kind>,
    }
}

impl<F: Future, Kind> ResponseFuture<F, Kind> {
    pub(super) fn new(inner: F, watchdog: Watchdog) -> Self {
        Self { inner: Some(inner), watchdog, kind: PhantomData }
    }

    fn poll_head(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(F::Output, Watchdog), Stalled>> {
        let mut this = self.project();
        let inner = this.inner.as_mut().as_pin_mut().expect("polled after completion");
        let head = match inner.poll(cx) {
            Poll::Ready(head) => Ok((head, this.watchdog.for_the_body())),
            Poll::Pending => Err(ready!(this.watchdog.poll_stalled(cx))),
        };
        this.inner.set(None);
        Poll::Ready(head)
    }
}

/// A response that the plain layer can watch. The trait is private. Its name says how to fix the
/// stack, since the name is all that the compiler shows when a method such as `oneshot` does not
/// apply.
#[diagnostic::on_unimplemented(
    message = "`StallTimeoutLayer` cannot watch `{Self}`, which is not an `http::Response`",
    note = "for a `Stream`, add `.for_streams()` to the layer",
    note = "for a type of your own, wrap the stream inside it in `stall::StallStream::new`",
    note = "for a response that comes whole, use `tower::timeout`"
)]
pub trait IsResponseOrNeedsForStreams {
    type Watched;

    fn watch(self, watchdog: Watchdog) -> Self::Watched;
}

impl<B> Watch for Response<B> {
    type Watched = Response<StallBody<B>>;

    fn watch(self, watchdog: Watchdog) -> Self::Watched {
        self.map(|body| StallBody::watched(body, watchdog))
    }
}

impl<F, R, E> Future for ResponseFuture<F, Bodies>
where
    F: Future<Output = Result<R, E>>,
    R: Watch,
    E: Into<BoxError>,
{
    type Output = Result<R::Watched, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (result, watchdog) = ready!(self.poll_head(cx))?;
        Poll::Ready(Ok(result.map_err(Into::into)?.watch(watchdog)))
    }
}

impl<F, S, E> Future for ResponseFuture<F, Streams>
where
    F: Future<Output = Result<S, E>>,
    E: From<Stalled>,
{
    type Output = Result<StallStream<S>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (result, watchdog) = ready!(self.poll_head(cx))?;
        Poll::Ready(result.map(|stream| StallStream::watched(stream, watchdog)))
    }
}

// The kinds of response that the layer can watch.

/// Marks a [`StallTimeoutLayer`](super::StallTimeoutLayer) for services that return an [`http::Response`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Bodies;

/// Marks a [`StallTimeoutLayer`](super::StallTimeoutLayer) for services that return a [`Stream`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Streams;

/// Marks a [`StallTimeoutLayer`](super::StallTimeoutLayer) that holds each response until its first
/// chunk. With `OK`, the chunks are `Result`s, and the first must be `Ok`.
#[derive(Clone, Copy, Debug)]
pub struct Held<Kind, const OK: bool = false>(PhantomData<Kind>);

// Private traits that exist only to give clearer compiler errors.

#[diagnostic::on_unimplemented(
    message = "`StallTimeoutLayer` cannot watch `{Self}`, which is not a `Stream`",
    note = "for an `http::Response`, remove `.for_streams()` from the layer",
    note = "for a type of your own, wrap the stream inside it in `stall::StallStream::new`",
    note = "for a response that comes whole, use `tower::timeout`"
)]
pub trait IsStream {}

#[diagnostic::do_not_recommend]
impl<S: Stream> IsStream for S {}
