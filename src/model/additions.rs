//! What a [`ModelBody`](super::ModelBody) may add to the provider's bytes.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use tokio::time::Instant;

use super::{ModelError, ModelRequest};
use crate::{
    base::duration::{NEVER, after},
    stall::Alarm,
    wire::OwnEvents,
};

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
    due: Option<Instant>,
    alarm: Alarm,
}

impl Additions {
    pub(crate) fn new(events: OwnEvents, request: ModelRequest, allowed: Allowed) -> Self {
        Self { events, request, allowed, due: None, alarm: Alarm::default() }
    }

    /// Sends the first filler at once, for a client that has already waited a whole interval.
    pub(crate) fn with_filler_due(self) -> Self {
        Self { due: Some(Instant::now()), ..self }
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

    /// Clients catch and retry a broken connection by its class, so that gets no event.
    pub(super) fn error_event(self, error: &ModelError) -> Option<Bytes> {
        if error.0.is_a_break && !self.allowed.explains_breaks {
            return None;
        }
        let status = error.status().map(|status| status.as_u16());
        Some(self.events.error(&error.0.failure, status, &error.to_string()).into())
    }
}
