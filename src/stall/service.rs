use std::{
    marker::PhantomData,
    sync::Arc,
    task::{Context, Poll},
};

use http::Response;
use tower::Service;

use super::{
    Bodies, Clocks, Control, ResponseFuture, StallBody, StallStream, Stalled, Streams,
    watchdog::Watchdog,
};
use crate::base::BoxError;

/// The service that [`StallTimeoutLayer`](super::StallTimeoutLayer) makes.
#[derive(Clone, Debug)]
pub struct StallTimeout<S, Kind = Bodies> {
    inner: S,
    clocks: Clocks,
    control: Option<Arc<Control>>,
    kind: PhantomData<Kind>,
}

impl<S, Kind> StallTimeout<S, Kind> {
    pub(crate) fn new(inner: S, clocks: Clocks, control: Option<Arc<Control>>) -> Self {
        Self { inner, clocks, control, kind: PhantomData }
    }

    fn watch<F: Future>(&self, future: F) -> ResponseFuture<F, Kind> {
        ResponseFuture::new(future, Watchdog::new(self.clocks, self.control.clone()))
    }
}

impl<S, Req, B> Service<Req> for StallTimeout<S, Bodies>
where
    S: Service<Req, Response = Response<B>>,
    S::Error: Into<BoxError>,
{
    type Response = Response<StallBody<B>>;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future, Bodies>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let future = self.inner.call(request);
        self.watch(future)
    }
}

impl<S, Req> Service<Req> for StallTimeout<S, Streams>
where
    S: Service<Req>,
    S::Error: From<Stalled>,
{
    type Response = StallStream<S::Response>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, Streams>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let future = self.inner.call(request);
        self.watch(future)
    }
}
