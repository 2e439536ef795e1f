use std::{
    fmt::Debug,
    marker::PhantomData,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderValue, Request, header};
use tower::{Layer, Service};

use crate::model::ModelRequest;

/// Lets an HTTP client take a [`ModelRequest`].
///
/// `B` is the client's request body, and is inferred. The layer asks for an uncompressed response,
/// since a compressed one cannot be read.
pub struct TransportLayer<B>(PhantomData<fn() -> B>);

/// The service that [`TransportLayer`] makes.
pub struct Transport<S, B> {
    inner: S,
    body: PhantomData<fn() -> B>,
}

impl<B> TransportLayer<B> {
    /// The layer.
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

impl<S: Service<Request<B>>, B> Layer<S> for TransportLayer<B> {
    type Service = Transport<S, B>;

    fn layer(&self, inner: S) -> Self::Service {
        Transport { inner, body: PhantomData }
    }
}

impl<S: Service<Request<B>>, B: From<Bytes>> Service<ModelRequest> for Transport<S, B> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: ModelRequest) -> S::Future {
        let is_read = request.dialect().is_some();
        let (mut head, body) = Request::<Bytes>::from(request).into_parts();
        let is_signed = |authorization: &HeaderValue| {
            authorization.to_str().is_ok_and(|value| value.contains("accept-encoding;"))
        };
        // An AWS signature lists the headers that it covers, and a change would break it.
        let is_kept = head.headers.contains_key(header::ACCEPT_ENCODING)
            && (!is_read || head.headers.get(header::AUTHORIZATION).is_some_and(is_signed));
        if !is_kept {
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        // However the body first came, it is now whole, and perhaps edited.
        head.headers.remove(header::TRANSFER_ENCODING);
        if let Some(length) = head.headers.get_mut(header::CONTENT_LENGTH) {
            *length = body.len().into();
        }
        self.inner.call(Request::from_parts(head, body.into()))
    }
}

impl<B> Default for TransportLayer<B> {
    fn default() -> Self {
        Self::new()
    }
}

clone_fields!(TransportLayer<B> { 0 });

clone_fields!(Transport<S: [Clone], B> { inner, body });

debug_as!(TransportLayer<B>);

debug_as!(Transport<S: Debug, B>, inner = inner);
