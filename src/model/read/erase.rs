//! Hides the types of the client below.
//!
//! The call moves into a response body that is not generic, so they have to go somewhere. Erasing
//! them when the layer is applied also keeps `BoxError` out of the bounds that `tokio::spawn` has
//! to prove, where it causes higher-ranked lifetime errors.

use std::{
    pin::Pin,
    sync::{Mutex, PoisonError},
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use http::{Response, response::Parts};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tower::Service;

use crate::{
    base::{BoxError, lock},
    model::ModelRequest,
};

pub(crate) type Erased = Box<dyn Client>;
pub(crate) type BoxTransfer = Pin<Box<dyn Transfer>>;
type NextFrame = Option<Result<Frame<Bytes>, BoxError>>;

/// Like tower's `BoxCloneService`, but a response's body reuses the allocation of its future.
pub(crate) trait Client: Send {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>>;
    fn call(&mut self, request: ModelRequest) -> BoxTransfer;
    fn clone_box(&self) -> Erased;
}

/// A response: first its head, once, and then its body.
pub(crate) trait Transfer: Send {
    fn poll_head(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Parts, BoxError>>;
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame>;
}

impl<S, B> Client for S
where
    S: Service<ModelRequest, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Into<BoxError>,
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Service::poll_ready(self, cx).map_err(Into::into)
    }

    fn call(&mut self, request: ModelRequest) -> BoxTransfer {
        Box::pin(Stage::Head { future: Service::call(self, request) })
    }

    fn clone_box(&self) -> Erased {
        Box::new(self.clone())
    }
}

/// An [`Erased`] service that is `Sync`, whether or not the client is.
pub(crate) struct SyncErased(Mutex<Erased>);

impl SyncErased {
    pub(crate) fn new(client: impl Client + 'static) -> Self {
        Self(Mutex::new(Box::new(client)))
    }

    pub(crate) fn get_mut(&mut self) -> &mut Erased {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the service that was readied, and leaves a clone.
    pub(crate) fn take_ready(&mut self) -> Erased {
        let clone = self.get_mut().clone_box();
        std::mem::replace(self.get_mut(), clone)
    }
}

impl Clone for SyncErased {
    fn clone(&self) -> Self {
        Self(Mutex::new(lock(&self.0).clone_box()))
    }
}

pin_project! {
    #[project = StageProj]
    enum Stage<F, B> {
        Head { #[pin] future: F },
        Body { #[pin] body: B },
    }
}

impl<F, B, E> Transfer for Stage<F, B>
where
    F: Future<Output = Result<Response<B>, E>> + Send,
    B: Body<Error: Into<BoxError>> + Send,
    E: Into<BoxError>,
{
    fn poll_head(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Parts, BoxError>> {
        let StageProj::Head { future } = self.as_mut().project() else {
            unreachable!("the head was taken already")
        };
        let (head, body) = ready!(future.poll(cx)).map_err(Into::into)?.into_parts();
        self.set(Self::Body { body });
        Poll::Ready(Ok(head))
    }

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let StageProj::Body { body } = self.project() else { unreachable!("the head comes first") };
        // For `Bytes`, this is not a copy.
        let to_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
        body.poll_frame(cx).map_ok(|frame| frame.map_data(to_bytes)).map_err(Into::into)
    }
}
