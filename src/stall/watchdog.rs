use std::{
    mem,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::Instant;

use super::{Alarm, Clock, Clocks, Control, Stalled};
use crate::base::duration;

/// Times the silences of one response, from the request to the last chunk.
#[derive(Debug)]
pub(super) struct Watchdog {
    clocks: Clocks,
    control: Option<Arc<Control>>,
    alarm: Alarm,
    /// When the current silence was first noticed. `None` until a poll finds nothing.
    silent_since: Option<Instant>,
    /// What the response head used of the first-response limit.
    spent_on_head: Duration,
    chunks: u64,
    bytes: u64,
}

impl Watchdog {
    pub(super) fn new(clocks: Clocks, control: Option<Arc<Control>>) -> Self {
        Self {
            clocks,
            control,
            alarm: Alarm::default(),
            silent_since: None,
            spent_on_head: Duration::ZERO,
            chunks: 0,
            bytes: 0,
        }
    }

    /// Pauses the first-response clock at the head, and moves it into the body's watchdog.
    pub(super) fn hand_over(&mut self) -> Self {
        let waited = self.silent_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        // A head found only after the limit was found late by its consumer, who is not timed.
        self.spent_on_head = if waited < self.limit().1 { waited } else { Duration::ZERO };
        mem::replace(self, Self::new(self.clocks, None))
    }

    #[inline]
    pub(super) fn note_chunk(&mut self, bytes: usize) {
        self.silent_since = None;
        self.chunks += 1;
        self.bytes += bytes as u64;
    }

    /// To be called when the inner poll was pending, and only then.
    #[inline]
    pub(super) fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Poll<Stalled> {
        let (clock, limit) = self.limit();
        if limit == duration::NEVER {
            return Poll::Pending;
        }
        let left = if self.chunks == 0 { limit.saturating_sub(self.spent_on_head) } else { limit };
        let now = Instant::now();
        let since = *self.silent_since.get_or_insert(now);
        ready!(self.alarm.poll_until(cx, now, duration::after(since, left)));
        if let Some(control) = &self.control {
            control.note_stall();
        }
        Poll::Ready(Stalled { clock, limit, chunks: self.chunks, bytes: self.bytes })
    }

    #[inline]
    fn limit(&self) -> (Clock, Duration) {
        let (clock, limit) = match &self.control {
            _ if self.chunks == 0 => (Clock::FirstResponse, self.clocks.first_response),
            Some(control) if control.is_thinking() => {
                (Clock::ThinkingGap, self.clocks.thinking_gap)
            }
            _ => (Clock::Gap, self.clocks.gap),
        };
        (clock, self.control.as_ref().map_or(limit, |control| control.stretch(limit)))
    }
}
