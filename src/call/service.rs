use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use tower::Service;

use super::{Call, Entry, live};
use crate::{
    config::Resolved,
    model::{ModelError, ModelRequest, ModelResponse, read::SyncErased},
};

/// The service that [`RetryHookLayer::for_models`](crate::RetryHookLayer::for_models) and
/// [`ModelRetryLayer`](super::ModelRetryLayer) make.
///
/// It is not generic over the service below, so it is easy to name in a struct. Dropping a response
/// future or a body ends its call at once.
#[derive(Clone)]
pub struct ModelRetry {
    pub(super) client: SyncErased,
    pub(super) resolved: Arc<Resolved>,
}

impl Service<ModelRequest> for ModelRetry {
    type Response = ModelResponse;
    type Error = ModelError;
    type Future = BoxFuture<'static, Result<ModelResponse, ModelError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        self.client
            .get_mut()
            .poll_ready(cx)
            .map_err(|error| self.resolved.reading.not_ready(error, None))
    }

    fn call(&mut self, request: ModelRequest) -> Self::Future {
        let ready = self.client.take_ready();
        match self.resolved.for_call(request.extensions()) {
            Ok(resolved) => {
                live::start(Call::new(resolved, ready, request, Entry::Chosen, Instant::now()))
                    .boxed()
            }
            Err(error) => std::future::ready(Err(error)).boxed(),
        }
    }
}

impl fmt::Debug for ModelRetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelRetry").field("policies", &self.resolved.chain).finish_non_exhaustive()
    }
}
