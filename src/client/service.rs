use std::{
    fmt,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use tower::Service;

use super::{
    call::{Call, Outcome},
    live::LiveCall,
    plan::Plan,
};
use crate::model::{
    ModelError, ModelRequest, ModelResponse, Payload,
    read::{self, SyncErased},
};

/// The service that [`ModelRetryLayer`](super::ModelRetryLayer) makes.
///
/// It is not generic over the client, so it is easy to name in a struct. Dropping a response
/// future or a body ends its call at once.
#[derive(Clone)]
pub struct ModelRetry {
    pub(super) client: SyncErased,
    pub(super) plan: Arc<Plan>,
}

impl Service<ModelRequest> for ModelRetry {
    type Response = ModelResponse;
    type Error = ModelError;
    type Future = BoxFuture<'static, Result<ModelResponse, ModelError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        self.client.get_mut().poll_ready(cx).map_err(read::not_ready)
    }

    fn call(&mut self, request: ModelRequest) -> Self::Future {
        let ready = self.client.take_ready();
        let call =
            self.plan.for_call(request.extensions()).map(|plan| Call::start(plan, ready, request));
        async { release(call?).await }.boxed()
    }
}

/// Runs a call up to its release. If the answer is live, the call moves into its body.
pub(super) async fn release(mut call: Call) -> Outcome {
    let mut response = poll_fn(|cx| call.poll(cx)).await?;
    let payload = match response.take_payload() {
        Payload::Reading(reader) if response.history().stop_reason().is_none() => {
            Payload::Guided(Box::new(LiveCall::new(call, reader)))
        }
        payload => payload,
    };
    Ok(response.with_payload(payload))
}

impl fmt::Debug for ModelRetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelRetry").field("policies", &self.plan.chain).finish_non_exhaustive()
    }
}
