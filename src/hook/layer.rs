use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tower::{Layer, Service};

use super::{Chain, ResponseFuture, chain_methods};
use crate::base::is_service::IsService;

/// Runs a chain of [`RetryPolicy`](super::RetryPolicy) values on every outcome of a service.
///
/// For calls to a model, start with [`for_models`](Self::for_models). For any other service, name the
/// request, response and error types in `new`, and `|a|` needs no annotation. The
/// [module's documentation](super) has an example.
pub struct RetryHookLayer<Req, Res, E> {
    chain: Arc<Chain<Req, Res, E>>,
}

impl<Req: 'static, Res: 'static, E: 'static> RetryHookLayer<Req, Res, E> {
    /// A layer with no policies, no limits and no delays.
    pub fn new() -> Self {
        Self { chain: Arc::default() }
    }

    chain_methods!(Req, Res, E);

    /// Makes at most this many attempts in a call, the first included, whatever the policies say.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.chain_mut().limits.max_attempts = Some(attempts);
        self
    }

    /// Returns the outcome at once where a retry would have to wait longer than this.
    pub fn max_wait(mut self, limit: Duration) -> Self {
        self.chain_mut().limits.max_wait = limit;
        self
    }

    /// Makes no retry whose wait would end later than this after the call began.
    ///
    /// An inner service that is slow to get ready can still delay an attempt past it, and one in
    /// flight is not cut short.
    pub fn retry_for(mut self, limit: Duration) -> Self {
        self.chain_mut().limits.retry_for = limit;
        self
    }

    /// Fails a call whose last response a policy still objects to, when no retry is left. `error` gets
    /// that response and the policy's reason. Without this, the caller gets the response.
    ///
    /// ```
    /// # use tower::{Layer, ServiceExt, service_fn};
    /// # use tower_retry_hook::RetryHookLayer;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let layer = RetryHookLayer::<(), u32, String>::new()
    ///     .retry_if(|a| a.response() == Some(&0))
    ///     .times(2)
    ///     .fail_with(|hits, reason| format!("{hits} hits: {reason}"));
    ///
    /// let outcome = layer.layer(service_fn(async |()| Ok(0))).oneshot(()).await;
    /// assert_eq!(outcome.unwrap_err(), "0 hits: the response was not accepted");
    /// # }
    /// ```
    pub fn fail_with(mut self, error: impl Fn(Res, &str) -> E + Send + Sync + 'static) -> Self {
        self.chain_mut().fail_with = Some(Arc::new(error));
        self
    }

    fn chain_mut(&mut self) -> &mut Chain<Req, Res, E> {
        Arc::make_mut(&mut self.chain)
    }
}

impl<S, Req, Res, E> Layer<S> for RetryHookLayer<Req, Res, E>
where
    S: IsService<Req, Ok = Res, Err = E>,
    Req: Clone,
{
    type Service = RetryHook<S, Req>;

    fn layer(&self, inner: S) -> Self::Service {
        RetryHook { inner, chain: self.chain.clone() }
    }
}

impl<Req: 'static, Res: 'static, E: 'static> Default for RetryHookLayer<Req, Res, E> {
    fn default() -> Self {
        Self::new()
    }
}

clone_fields!(RetryHookLayer < Req, Res, E > { chain });

debug_as!(RetryHookLayer<Req, Res, E>, policies = chain);

/// The service that [`RetryHookLayer`] makes.
pub struct RetryHook<S: IsService<Req>, Req> {
    inner: S,
    chain: Arc<Chain<Req, S::Response, S::Error>>,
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

clone_fields!(RetryHook<S: [Service<Req> + Clone], Req> { inner, chain });

debug_as!(RetryHook<S: Service<Req>, Req>, policies = chain);
