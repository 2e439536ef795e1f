use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use sync_wrapper::SyncWrapper;
use tokio::time::Instant;

use super::{ModelError, ModelRequest, Piece, Pieces, View};
use crate::{
    base::duration::{NEVER, after},
    stall::Alarm,
    wire::OwnEvents,
};

/// A response as the provider's own bytes.
///
/// A stream is passed on in whole events. If it fails after its release, the body ends in an error,
/// never cleanly. One that had failed before is passed on as it came, with its own report of that.
pub struct ModelBody {
    state: State,
    /// The bytes left, if all of them are at hand.
    exact: Option<u64>,
    additions: Option<Box<Additions>>,
}

enum State {
    Open(SyncWrapper<Box<dyn Pieces>>),
    Failing(ModelError),
    Done,
}

impl ModelBody {
    pub(crate) fn new(pieces: Box<dyn Pieces>, additions: Option<Additions>) -> Self {
        let exact = pieces.exact_size();
        let additions = additions.map(Box::new);
        Self { state: State::Open(SyncWrapper::new(pieces)), exact, additions }
    }

    /// Drops the call, and ends the body in `error`, as a server does that is shutting down.
    ///
    /// With [`with_error_events`](crate::HttpRetryLayer::with_error_events), the event comes first.
    pub fn abort(&mut self, error: ModelError) {
        if let State::Open(pieces) = &mut self.state {
            *pieces.get_mut() = Box::new(error);
            self.exact = None;
        }
    }
}

impl Body for ModelBody {
    type Data = Bytes;
    type Error = ModelError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ModelError>>> {
        if let State::Open(pieces) = &mut self.state {
            let Poll::Ready(next) = pieces.get_mut().poll_piece(cx, View::Bytes) else {
                let may_fill = pieces.get_mut().is_between_events();
                let additions = self.additions.as_mut().filter(|_| may_fill);
                let filler = additions.map_or(Poll::Pending, |additions| additions.poll_filler(cx));
                return filler.map(|filler| Some(Ok(Frame::data(filler))));
            };
            match next {
                Some(Ok(Piece::Frame(frame))) => {
                    let size = frame.data_ref().map_or(0, Bytes::len) as u64;
                    self.exact = self.exact.map(|left| left.saturating_sub(size));
                    if let Some((additions, bytes)) = self.additions.as_mut().zip(frame.data_ref())
                    {
                        additions.follow(bytes);
                    }
                    return Poll::Ready(Some(Ok(frame)));
                }
                Some(Ok(Piece::Event(_))) => unreachable!("bytes were asked for"),
                Some(Err(error)) => {
                    if let Some(event) = self.additions.take().and_then(|a| a.error_event(&error)) {
                        self.state = State::Open(SyncWrapper::new(Box::new(error)));
                        return Poll::Ready(Some(Ok(Frame::data(event))));
                    }
                    // A server that proxies this body aborts at an error. Yielding first lets it
                    // flush what it has, which may be the provider's own error event.
                    self.state = State::Failing(error);
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                None => {}
            }
        }
        match std::mem::replace(&mut self.state, State::Done) {
            State::Failing(error) => Poll::Ready(Some(Err(error))),
            _ => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.state, State::Done) || self.exact == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.exact.map(SizeHint::with_exact).unwrap_or_default()
    }
}

debug_as!(ModelBody);

// What a [`ModelBody`](super::ModelBody) may add to the provider's bytes.

/// Which additions a stream may get.
#[derive(Clone, Copy)]
pub(crate) struct Allowed {
    pub(crate) keep_alive: Duration,
    /// An error event even where the provider's connection broke.
    pub(crate) explains_breaks: bool,
}

/// Filler while the stream is silent, and an error event if it fails.
pub(crate) struct Additions {
    events: OwnEvents,
    /// Its headers say which client is reading.
    request: ModelRequest,
    allowed: Allowed,
    /// When filler is due. It is set at the first wait after any bytes.
    pub(crate) due: Option<Instant>,
    alarm: Alarm,
}

impl Additions {
    pub(crate) fn new(events: OwnEvents, request: ModelRequest, allowed: Allowed) -> Self {
        Self { events, request, allowed, due: None, alarm: Alarm::default() }
    }

    pub(super) fn follow(&mut self, bytes: &[u8]) {
        self.events.follow(bytes);
        self.due = None;
    }

    pub(super) fn poll_filler(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        if self.allowed.keep_alive == NEVER {
            return Poll::Pending;
        }
        let now = Instant::now();
        let due = *self.due.get_or_insert_with(|| after(now, self.allowed.keep_alive));
        ready!(self.alarm.poll_until(cx, now, due));
        self.due = None;
        Poll::Ready(self.events.filler(self.request.headers()).into())
    }

    /// Clients catch and retry a broken connection by its class, so that gets no event,
    /// unless the request may have acted and the client has seen nothing of it.
    pub(super) fn error_event(self, error: &ModelError) -> Option<Bytes> {
        let acted_unseen = error.may_have_acted() && error.delivered_bytes() == 0;
        if error.0.is_a_break && !self.allowed.explains_breaks && !acted_unseen {
            return None;
        }
        let status = error.status().map(|status| status.as_u16());
        Some(self.events.error(&error.0.failure, status, &error.to_string()).into())
    }
}
