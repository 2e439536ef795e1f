use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{Stream, stream::FusedStream};
use sync_wrapper::SyncWrapper;

use super::{ModelError, ModelRequest, Piece, Pieces, View};
use crate::{
    base::history::History,
    wire::{Event, Reply},
};

/// A response as typed events. It ends in [`Event::Finish`] or in an error, never in neither.
pub struct EventStream {
    /// `None` once it has ended.
    pieces: Option<SyncWrapper<Box<dyn Pieces>>>,
    pub(super) view: View,
    pub(super) history: History,
    request: ModelRequest,
    pub(super) summary: Option<Reply>,
}

impl EventStream {
    pub(super) fn new(pieces: Box<dyn Pieces>, history: History, request: ModelRequest) -> Self {
        Self {
            pieces: Some(SyncWrapper::new(pieces)),
            view: View::Events,
            history,
            request,
            summary: None,
        }
    }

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
