use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Frame;

use super::{ModelError, ModelRequest};
use crate::{
    base::history::History,
    wire::{Event, Reply},
};

/// How the caller reads a response. It chooses once, by consuming the response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    Bytes,
    Events,
    /// Events, of which the caller sees none before the last.
    Reply,
}

/// A frame in [`View::Bytes`], and else an event.
pub(crate) enum Piece {
    Frame(Frame<Bytes>),
    Event(Event),
}

pub(crate) type NextPiece = Option<Result<Piece, ModelError>>;

/// The source of data for a [`ModelBody`](super::ModelBody) or an
/// [`EventStream`](super::EventStream).
pub(crate) trait Pieces: Send {
    /// Not polled again after an error or the end.
    fn poll_piece(&mut self, cx: &mut Context<'_>, view: View) -> Poll<NextPiece>;

    /// Once the answer has finished, a reply with its id, model and the like. It has the content
    /// too if the turn was kept.
    fn take_summary(&mut self) -> Option<Reply> {
        None
    }

    /// The provider's id for an answer that has finished.
    fn id(&self) -> Option<&str> {
        None
    }

    /// Keeps `guard` for as long as the connection is open.
    fn hold_while_open(&mut self, _guard: Box<dyn Send>) {}

    /// Closes any connection, and keeps what has been read.
    fn hang_up(&mut self) {}

    /// Whether the stream is between two events and has more to come, so that filler may be
    /// written.
    fn is_between_events(&self) -> bool {
        false
    }

    /// The bytes left, if all of them are at hand.
    fn exact_size(&self) -> Option<u64> {
        None
    }

    /// The call's history and request, if those can still change after the response was released.
    fn call(&self) -> Option<(&History, &ModelRequest)> {
        None
    }
}

/// No body.
impl Pieces for () {
    fn poll_piece(&mut self, _: &mut Context<'_>, _: View) -> Poll<NextPiece> {
        Poll::Ready(None)
    }
}

/// A body that is only its failure.
impl Pieces for ModelError {
    fn poll_piece(&mut self, _: &mut Context<'_>, _: View) -> Poll<NextPiece> {
        Poll::Ready(Some(Err(self.clone())))
    }
}
