use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use tower::Service;

use super::{Chain, ResponseFuture};

/// The service that [`RetryHookLayer`](super::RetryHookLayer) makes.
pub struct RetryHook<S, Req, Res, E> {
    pub(super) inner: S,
    pub(super) chain: Arc<Chain<Req, Res, E>>,
}

// No `'static` here: with it, a service whose error is `BoxError` fails inside `tokio::spawn`.
impl<S, Req, Res, E> Service<Req> for RetryHook<S, Req, Res, E>
where
    S: Service<Req, Response = Res, Error = E> + Clone,
    Req: Clone,
{
    type Response = Res;
    type Error = E;
    type Future = ResponseFuture<S, Req>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), E>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::start(self.chain.clone(), &mut self.inner, request)
    }
}

impl<S: Clone, Req, Res, E> Clone for RetryHook<S, Req, Res, E> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), chain: self.chain.clone() }
    }
}

impl<S: fmt::Debug, Req, Res, E> fmt::Debug for RetryHook<S, Req, Res, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryHook")
            .field("inner", &self.inner)
            .field("policies", &self.chain)
            .finish()
    }
}
