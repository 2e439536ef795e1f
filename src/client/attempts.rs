use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use tower::Service;

use super::plan::Plan;
use crate::{
    base::lock,
    model::{
        ModelError, ModelRequest, ModelResponse,
        read::{self, CallLink, Erased, Exchange},
    },
    stall::StallTimeout,
    wire::ErrorKind,
};

/// The stack under one call's hook: it makes each attempt and reads its response.
#[derive(Clone)]
pub(super) struct Attempts {
    pub(super) client: StallTimeout<Erased>,
    pub(super) plan: Arc<Plan>,
    pub(super) link: Arc<CallLink>,
}

impl Service<ModelRequest> for Attempts {
    type Response = ModelResponse;
    type Error = ModelError;
    type Future = BoxFuture<'static, Result<ModelResponse, ModelError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        self.client.poll_ready(cx).map_err(read::not_ready)
    }

    fn call(&mut self, request: ModelRequest) -> Self::Future {
        // The continuation is made here, below the hook, so that it is never stacked on an earlier
        // one and follows the hook's request onto a fallback.
        let delivered = lock(&self.link.resume_from).clone();
        let sent = match delivered {
            Some(text) => self.plan.values.continuation.request(&request, &text),
            None => Ok(request.clone()),
        };
        let exchange = Exchange::new(request, self.plan.settings.clone(), self.link.clone());
        match sent {
            Ok(sent) => read::send(&mut self.client, sent, exchange),
            Err(error) => {
                std::future::ready(Err(ModelError::new(ErrorKind::CannotResume, error.to_string())))
                    .boxed()
            }
        }
    }
}
