//! What a service below may answer with. Each form becomes an HTTP response, which is read as usual.
//!
//! The traits cannot be named from outside, and so are sealed.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    vec,
};

use bytes::Bytes;
use futures::{Stream, stream};
use http::{HeaderValue, Response, header};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;

use super::Form;
use crate::{
    base::BoxError,
    model::{ModelBody, ModelError, ModelResponse},
    stall::{Streams, Watch, Watchdog},
    wire::{Event, FinishReason, Reply, as_chat},
};

/// `Via` only keeps the implementation for streams apart from the others, and is inferred.
#[diagnostic::on_unimplemented(
    message = "a model's service cannot answer with `{Self}`",
    note = "it may answer with an `http::Response`, a `Reply`, or a `Stream` of `String`s or `Event`s"
)]
pub trait ModelAnswer<Via> {
    const FORM: Form;
    type Body: Body<Error: Into<BoxError>> + Send + 'static;

    fn into_response(self) -> Response<Self::Body>;
}

impl<B: Body<Error: Into<BoxError>> + Send + 'static> ModelAnswer<()> for Response<B> {
    const FORM: Form = Form::Http;
    type Body = B;

    fn into_response(self) -> Self {
        self
    }
}

impl ModelAnswer<()> for ModelResponse {
    const FORM: Form = Form::Http;
    type Body = ModelBody;

    fn into_response(self) -> Response<ModelBody> {
        self.into_http()
    }
}

impl ModelAnswer<()> for Reply {
    const FORM: Form = Form::Whole;
    type Body = ChatBody<stream::Iter<vec::IntoIter<Event>>>;

    fn into_response(self) -> Response<Self::Body> {
        let first = Some(as_chat::identity(&self));
        stream::iter(self.into_events()).into_response().map(|body| ChatBody { first, ..body })
    }
}

/// A `StallTimeoutLayer` limits the wait for it, and has nothing to watch after that.
impl Watch for Reply {
    type Watched = Self;

    fn watch(self, _: Watchdog) -> Self {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<S: Stream<Item: AnswerPiece> + Send + 'static> ModelAnswer<Streams> for S {
    const FORM: Form = Form::Stream;
    type Body = ChatBody<S>;

    fn into_response(self) -> Response<Self::Body> {
        let mut response = Response::new(ChatBody { first: None, pieces: Some(self) });
        let events = HeaderValue::from_static("text/event-stream");
        response.headers_mut().insert(header::CONTENT_TYPE, events);
        response
    }
}

/// An item of a service's stream.
pub trait AnswerPiece {
    /// Text is whole where its stream ends. Events are whole only at their `Finish`.
    const IS_TEXT: bool = true;

    fn into_event(self) -> Result<Event, BoxError>;
}

impl AnswerPiece for String {
    fn into_event(self) -> Result<Event, BoxError> {
        Ok(Event::Text(self))
    }
}

impl AnswerPiece for &str {
    fn into_event(self) -> Result<Event, BoxError> {
        Ok(Event::Text(self.into()))
    }
}

impl AnswerPiece for Event {
    const IS_TEXT: bool = false;

    fn into_event(self) -> Result<Event, BoxError> {
        Ok(self)
    }
}

impl<T: AnswerPiece, E: Into<BoxError>> AnswerPiece for Result<T, E> {
    const IS_TEXT: bool = T::IS_TEXT;

    fn into_event(self) -> Result<Event, BoxError> {
        self.map_err(Into::into)?.into_event()
    }
}

pin_project! {
    /// A service's stream, as the body of a Chat response.
    pub struct ChatBody<S> {
        first: Option<String>,
        // `None` once the answer has ended.
        #[pin]
        pieces: Option<S>,
    }
}

impl<S: Stream<Item: AnswerPiece>> Body for ChatBody<S> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.project();
        if let Some(first) = this.first.take() {
            return Poll::Ready(Some(Ok(Frame::data(first.into()))));
        }
        let mut pieces = this.pieces;
        let Some(open) = pieces.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        let event = match ready!(open.poll_next(cx)) {
            Some(piece) => piece.into_event()?,
            None if S::Item::IS_TEXT => Event::Finish(FinishReason::Stop),
            None => return Poll::Ready(None),
        };
        if matches!(event, Event::Finish(_)) {
            pieces.set(None);
        }
        let frame = as_chat::frame(&event).map_err(ModelError::raw)?;
        Poll::Ready(Some(Ok(Frame::data(frame.into()))))
    }
}
