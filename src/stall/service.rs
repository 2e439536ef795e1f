use std::{
    marker::PhantomData,
    task::{Context, Poll},
    time::Duration,
};

use futures::Stream;
use http::Response;
use http_body::Body;
use tower::Service;

use super::{
    Bodies, Held, HeldBody, HeldFuture, HeldStream, ResponseFuture, StallBody, StallStream,
    Stalled, Streams, Watch, Watchdog, kind::IsStream,
};
use crate::base::{BoxError, is_service::IsService};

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
