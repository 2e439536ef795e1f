use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use tower::Service;

use super::{Chain, ResponseFuture};
use crate::base::is_service::IsService;

/// The service that [`RetryHookLayer`](super::RetryHookLayer) makes.
pub struct RetryHook<S: IsService<Req>, Req> {
    pub(super) inner: S,
    pub(super) chain: Arc<Chain<Req, S::Response, S::Error>>,
}

// No `'static` here, and no parameter for the error: with either, a service whose error is
// `BoxError` fails inside `tokio::spawn` with a higher-ranked lifetime error.
impl<S: Service<Req> + Clone, Req: Clone> Service<Req> for RetryHook<S, Req> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, Req>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::start(self.chain.clone(), &mut self.inner, request)
    }
}

impl<S: Service<Req> + Clone, Req> Clone for RetryHook<S, Req> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), chain: self.chain.clone() }
    }
}

impl<S: Service<Req> + fmt::Debug, Req> fmt::Debug for RetryHook<S, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryHook")
            .field("inner", &self.inner)
            .field("policies", &self.chain)
            .finish()
    }
}
