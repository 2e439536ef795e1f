use std::{
    ops::Deref,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream::FusedStream};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header, response::Parts};
use serde_json::json;
use sync_wrapper::SyncWrapper;

use super::{
    Additions, Allowed, ModelBody, ModelError, ModelRequest, Piece, Pieces, View,
    read::{Exchange, Remainder},
};
use crate::{
    base::{history::History, usage::Usage},
    wire::{ErrorKind, Event, Failure, OwnEvents, Reply},
};

pub(crate) type Outcome = Result<ModelResponse, ModelError>;

/// A provider's response, whatever its status.
///
/// Read it in one of three ways: [`into_reply`](Self::into_reply) for the whole answer,
/// [`into_events`](Self::into_events) for typed events as they come, or
/// [`into_http`](Self::into_http) for the provider's own bytes. The first two fail if the response
/// was an error. The third hands it over as it is.
///
/// An answer that a policy rejected is an error like any other. Its status is 502, and
/// [`ModelError::reply`] has the answer.
pub struct ModelResponse(pub(crate) Box<Content>);

/// A response as the policies see it: its attempt has ended, so its answer is at hand.
///
/// Only a model layer makes one. So a policy for models cannot be added by mistake to a plain
/// [`RetryHookLayer`](crate::RetryHookLayer), which would show it streams that have only begun.
#[derive(Debug)]
pub struct Candidate(pub(crate) ModelResponse);

impl Candidate {
    /// The whole answer. A failure has none, nor does a body in an unknown format.
    pub fn reply(&self) -> Option<&Reply> {
        self.0.0.reply.as_ref()
    }
}

impl Deref for Candidate {
    type Target = ModelResponse;

    fn deref(&self) -> &ModelResponse {
        &self.0
    }
}

/// What went wrong, if anything did: the error, or the failure that the response reports.
pub(crate) fn failure_of(outcome: &Outcome) -> Option<&ModelError> {
    outcome.as_ref().map_or_else(Some, ModelResponse::error)
}

pub(crate) struct Content {
    pub(crate) head: Parts,
    pub(crate) request: ModelRequest,
    body: SyncWrapper<Box<dyn Pieces>>,
    pub(crate) reply: Option<Reply>,
    pub(crate) error: Option<ModelError>,
    pub(crate) usage: Option<Usage>,
    pub(crate) history: History,
    pub(super) live: bool,
    /// The answer shows that no tool which acts on the outside world has begun.
    pub(crate) ran_no_tool: bool,
    /// Writes filler and error events. Present only for a live answer.
    pub(super) own_events: Option<OwnEvents>,
    pub(super) max_held: usize,
}

impl ModelResponse {
    /// A response whose body is yet to be given.
    pub(super) fn new(head: Parts, exchange: &Exchange) -> Self {
        Self(Box::new(Content {
            head,
            request: exchange.request.clone(),
            body: SyncWrapper::new(Box::new(())),
            reply: None,
            error: None,
            usage: None,
            history: History::default(),
            live: false,
            ran_no_tool: false,
            own_events: None,
            max_held: exchange.settings.max_held,
        }))
    }

    /// This answer as a failure, so that nobody can read it as a success. Its error gets the reply.
    pub(crate) fn into_rejected(mut self, why: &str) -> Self {
        let mut error = ModelError::new(ErrorKind::Rejected, why);
        let content = &mut *self.0;
        error.0.status = Some(content.head.status);
        error.0.reply = content.reply.take();
        content.head.status = StatusCode::BAD_GATEWAY;
        let headers = &mut content.head.headers;
        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::CONTENT_ENCODING);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
        let body = json!({"error": {"type": error.kind().as_str(), "message": error.to_string()}});
        content.error = Some(error);
        content.own_events = None;
        self.with_body(Remainder::of(Bytes::from(body.to_string())))
    }

    pub(crate) fn with_body(mut self, body: impl Pieces + 'static) -> Self {
        *self.0.body.get_mut() = Box::new(body);
        self
    }

    pub(crate) fn pieces(&mut self) -> &mut dyn Pieces {
        &mut **self.0.body.get_mut()
    }

    /// Closes any connection. The body is what has been read of it.
    pub(crate) fn hang_up(&mut self) {
        let body = self.0.body.get_mut();
        if body.exact_size().is_none() {
            body.hang_up();
            self.0.head.headers.remove(header::CONTENT_LENGTH);
        }
    }

    pub(crate) fn into_pieces(self) -> Box<dyn Pieces> {
        self.0.body.into_inner()
    }

    /// Whether this is a success that has ended, and could not be read.
    pub(crate) fn is_unread(&self) -> bool {
        !self.0.live && self.0.reply.is_none() && self.0.error.is_none()
    }

    /// The status.
    pub fn status(&self) -> StatusCode {
        self.0.head.status
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.head.headers
    }

    /// The caller's request, with whatever edits the policies made. It never has a fallback's address
    /// or key, but it remembers which target answered, and a call that goes on from it starts there.
    ///
    /// A live answer may yet be retried. [`EventStream::request`] follows that.
    pub fn request(&self) -> &ModelRequest {
        &self.0.request
    }

    /// Names the target that gave this response, as [`ModelRequest::target_name`] does.
    pub fn target_name(&self) -> String {
        self.0.request.target_name()
    }

    /// The failure that this response reports, by its status or inside a 200, or its rejection.
    pub fn error(&self) -> Option<&ModelError> {
        self.0.error.as_ref()
    }

    /// Whether the answer goes, or went, to the caller as it streams.
    pub fn is_live(&self) -> bool {
        self.0.live
    }

    /// The attempts that have ended, and why the call gave up if it did.
    ///
    /// A live answer has not ended. [`Reply::history`] and [`EventStream::history`] include it.
    pub fn history(&self) -> &History {
        &self.0.history
    }

    /// Turns a response that was an error, or that a policy rejected, into an `Err`.
    ///
    /// # Errors
    ///
    /// The [`error`](Self::error).
    pub fn into_result(mut self) -> Result<Self, ModelError> {
        self.0.error.take().map_or(Ok(self), Err)
    }

    /// The whole answer, read to its end if it is still streaming.
    ///
    /// # Errors
    ///
    /// As [`into_result`](Self::into_result), or if the stream fails or outgrows `max_held_bytes`.
    pub async fn into_reply(self) -> Result<Reply, ModelError> {
        let mut response = self.into_result()?;
        if let Some(mut reply) = response.0.reply.take() {
            reply.history = response.0.history;
            return Ok(reply);
        }
        let max_held = response.0.max_held;
        let mut events = response.into_events();
        let mut reply = Reply::default();
        events.view = View::Reply;
        while let Some(event) = events.try_next().await? {
            reply.push(&event);
            if reply.size() > max_held {
                let mut error = ModelError::raw(Failure::too_much_held(max_held));
                error.0.history = events.history;
                return Err(error);
            }
        }
        reply.facts = events.summary.unwrap_or_default().facts;
        reply.history = events.history;
        Ok(reply)
    }

    /// The answer as typed events.
    ///
    /// If the response was an error or was rejected, the stream's only item is that error.
    pub fn into_events(self) -> EventStream {
        let history = self.history().clone();
        let request = self.request().clone();
        let pieces =
            self.into_result().map_or_else(|error| Box::new(error) as _, Self::into_pieces);
        let pieces = Some(SyncWrapper::new(pieces));
        EventStream { pieces, view: View::Events, history, request, summary: None }
    }

    /// The response as the provider sent it, or a 502 that says why its answer was rejected.
    ///
    /// Its extensions hold the [`History`], the [`ModelRequest`] that got it, and a [`ModelError`]
    /// if it reports a failure or was rejected.
    pub fn into_http(self) -> Response<ModelBody> {
        self.into_http_with(None)
    }

    /// A live answer gets the [`Additions`] that are `allowed`.
    pub(crate) fn into_http_with(self, allowed: Option<Allowed>) -> Response<ModelBody> {
        let Content { mut head, body, error, history, request, own_events, .. } = *self.0;
        let additions = own_events.zip(allowed);
        let additions =
            additions.map(|(events, allowed)| Additions::new(events, request.clone(), allowed));
        head.extensions.insert(request);
        head.extensions.insert(history);
        if let Some(error) = error {
            if error.may_have_acted() {
                head.headers.insert("x-should-retry", HeaderValue::from_static("false"));
            }
            head.extensions.insert(error);
        }
        let body = body.into_inner();
        if body.exact_size().is_some() {
            // A server would add the length, and then refuse to send the two together.
            head.headers.remove(header::TRANSFER_ENCODING);
        }
        Response::from_parts(head, ModelBody::new(body, additions))
    }
}

debug_as!(ModelResponse, status = 0.head.status, error = 0.error, live = 0.live);

/// A response as typed events. It ends in [`Event::Finish`] or in an error, never in neither.
pub struct EventStream {
    /// `None` once it has ended.
    pieces: Option<SyncWrapper<Box<dyn Pieces>>>,
    view: View,
    history: History,
    request: ModelRequest,
    summary: Option<Reply>,
}

impl EventStream {
    /// The call's attempts and what they cost. It is complete once the stream has finished.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The request, with the policies' edits so far. A restart may bring more of them.
    pub fn request(&self) -> &ModelRequest {
        &self.request
    }

    /// The whole answer, once the stream has finished, if the request had
    /// [`keep_turn`](crate::ModelRequest::keep_turn).
    pub fn reply(&self) -> Option<&Reply> {
        self.summary.as_ref().filter(|reply| reply.turn().is_some())
    }
}

impl Stream for EventStream {
    type Item = Result<Event, ModelError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let Some(pieces) = this.pieces.as_mut().map(SyncWrapper::get_mut) else {
            return Poll::Ready(None);
        };
        let next = match ready!(pieces.poll_piece(cx, this.view)) {
            Some(Ok(Piece::Event(event @ (Event::Finish(_) | Event::Restart { .. })))) => Ok(event),
            Some(Ok(Piece::Event(event))) => return Poll::Ready(Some(Ok(event))),
            Some(Ok(Piece::Frame(_))) => unreachable!("events were asked for"),
            Some(Err(error)) => Err(error),
            None => {
                this.pieces = None;
                return Poll::Ready(None);
            }
        };
        if let Some((history, request)) = pieces.call() {
            this.history.clone_from(history);
            this.request.clone_from(request);
        }
        if matches!(next, Ok(Event::Finish(_))) {
            this.summary = pieces.take_summary();
            for reply in this.summary.iter_mut().filter(|reply| reply.turn().is_some()) {
                reply.history.clone_from(&this.history);
            }
        } else if next.is_err() {
            this.pieces = None;
        }
        Poll::Ready(Some(next))
    }
}

impl FusedStream for EventStream {
    fn is_terminated(&self) -> bool {
        self.pieces.is_none()
    }
}

debug_as!(EventStream);
