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

/// Filler while the stream is silent, and an error event if it fails.
pub(crate) struct Additions {
    events: OwnEvents,
    /// Its headers say which client is reading.
    request: ModelRequest,
    keep_alive: Duration,
    /// When filler is due. It is set at the first wait after any bytes.
    due: Option<Instant>,
    alarm: Alarm,
}

impl Additions {
    pub(crate) fn new(events: OwnEvents, request: ModelRequest, keep_alive: Duration) -> Self {
        Self { events, request, keep_alive, due: None, alarm: Alarm::default() }
    }

    /// For a client that has waited its time already.
    pub(crate) fn with_filler_due(self) -> Self {
        Self { due: Some(Instant::now()), ..self }
    }

    #[inline]
    pub(super) fn follow(&mut self, bytes: &[u8]) {
        self.events.follow(bytes);
        self.due = None;
    }

    #[inline]
    pub(super) fn poll_filler(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        if self.keep_alive == NEVER {
            return Poll::Pending;
        }
        let now = Instant::now();
        let due = *self.due.get_or_insert_with(|| after(now, self.keep_alive));
        ready!(self.alarm.poll_until(cx, now, due));
        self.due = None;
        Poll::Ready(self.events.filler(self.request.headers()).into())
    }

    pub(super) fn error_event(self, error: &ModelError) -> Bytes {
        let status = error.status().map(|status| status.as_u16());
        self.events.error(&error.0.failure, status, &error.to_string()).into()
    }
}
