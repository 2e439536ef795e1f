//! What the gateway sends to a client.

use std::{
    io,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Either, Full, combinators::UnsyncBoxBody};
use serde_json::json;
use tower_retry_hook::{ErrorKind, ModelBody, ModelError};
use tracing::{Level, level_filters::LevelFilter};

use super::{open_call::OpenCall, shutdown::Shutdown};

pub type Boxed = UnsyncBoxBody<Bytes, io::Error>;
pub type Answer = Response<Either<Boxed, Forwarded>>;

pub fn whole(body: impl Into<Bytes>) -> Boxed {
    Full::new(body.into()).map_err(io::Error::other).boxed_unsync()
}

pub fn page(status: StatusCode, kind: &'static str, body: String) -> Answer {
    let mut response = Response::new(Either::Left(whole(body)));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub fn error(status: StatusCode, kind: ErrorKind, message: &str) -> Answer {
    // AWS's SDKs look for the message at the top.
    let body = json!({"error": {"type": kind.as_str(), "message": message}, "message": message});
    page(status, "application/json", body.to_string())
}

pub fn failure(failure: ModelError) -> Answer {
    let status = match failure.kind() {
        // No SDK retries this status.
        _ if failure.may_have_acted() => StatusCode::FAILED_DEPENDENCY,
        ErrorKind::Stall | ErrorKind::CallTimeout => StatusCode::GATEWAY_TIMEOUT,
        ErrorKind::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::InvalidRequest => StatusCode::BAD_REQUEST,
        ErrorKind::Overload => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_GATEWAY,
    };
    let mut response = error(status, failure.kind(), &failure.to_string());
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(header::RETRY_AFTER, 1.into());
    }
    response.extensions_mut().insert(failure.history().clone());
    response.extensions_mut().insert(failure);
    response
}

/// A provider's body on its way to the client.
pub struct Forwarded {
    pub body: ModelBody,
    pub call: Arc<OpenCall>,
    pub shutdown: Arc<Shutdown>,
}

impl Body for Forwarded {
    type Data = Bytes;
    type Error = ModelError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ModelError>>> {
        let Self { body, call, shutdown } = &mut *self;
        // The library's spans are inside this one, and so give its lines the id if they are on. Entering
        // both would add a twelfth to the cost of an event.
        let _in_the_call = (LevelFilter::current() < Level::INFO).then(|| call.span.enter());
        let next = Pin::new(&mut *body).poll_frame(cx);
        match &next {
            Poll::Ready(Some(Ok(_))) => call.has_sent_bytes.store(true, Relaxed),
            Poll::Ready(Some(Err(error))) => {
                tracing::warn!(parent: &call.span, %error, "an answer failed after it had begun")
            }
            _ => {}
        }
        if let Some(error) = shutdown.stops(call) {
            body.abort(error);
            cx.waker().wake_by_ref();
        }
        next
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
