//! Hides the types of the client below.
//!
//! The call moves into a response body that is not generic, so they have to go somewhere. Erasing
//! them when the layer is applied also keeps `BoxError` out of the bounds that `tokio::spawn` has
//! to prove, where it causes higher-ranked lifetime errors.

use std::{
    pin::Pin,
    sync::{Mutex, PoisonError},
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use http::Response;
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tower::{Service, ServiceExt, util::BoxCloneService};

use crate::{
    base::{BoxError, lock},
    model::ModelRequest,
};

pub(crate) type BoxBody = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;
pub(crate) type Erased = BoxCloneService<ModelRequest, Response<BoxBody>, BoxError>;

/// An [`Erased`] service that is `Sync`, whether or not the client is.
pub(crate) struct SyncErased(Mutex<Erased>);

impl SyncErased {
    pub(crate) fn new<S, B>(service: S) -> Self
    where
        S: Service<ModelRequest, Response = Response<B>> + Clone + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
        B: Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let erase = |result: Result<Response<B>, BoxError>| -> Result<_, BoxError> {
            Ok(result?.map(|body| Box::pin(Adapt { body }) as BoxBody))
        };
        Self(Mutex::new(BoxCloneService::new(service.map_err(Into::into).map_result(erase))))
    }

    pub(crate) fn get_mut(&mut self) -> &mut Erased {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the service that was readied, and leaves a clone.
    pub(crate) fn take_ready(&mut self) -> Erased {
        let clone = self.get_mut().clone();
        std::mem::replace(self.get_mut(), clone)
    }
}

impl Clone for SyncErased {
    fn clone(&self) -> Self {
        Self(Mutex::new(lock(&self.0).clone()))
    }
}

pin_project! {
    struct Adapt<B> {
        #[pin]
        body: B,
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for Adapt<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        // For `Bytes`, this is not a copy.
        let to_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
        self.project()
            .body
            .poll_frame(cx)
            .map_ok(|frame| frame.map_data(to_bytes))
            .map_err(Into::into)
    }
}
