use std::{
    cell::Cell,
    mem,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tokio::{
    task::coop,
    time::{Instant, Sleep, sleep_until},
};

use super::{Clock, Stalled};
use crate::base::duration;

thread_local! {
    static IS_WAITING: Cell<bool> = const { Cell::new(false) };
}

/// Call this before a poll, and [`is_waiting_below`] after it.
#[inline]
pub(crate) fn forget_waiting() {
    IS_WAITING.set(false);
}

/// Whether a `StallTimeout` was timing the wait in the poll that has just returned. Layers between
/// may box its types, or call it from another task, so only the poll can show that it is there.
#[inline]
pub(crate) fn is_waiting_below() -> bool {
    IS_WAITING.get()
}

/// Times the silences of one response, from the request to the last chunk.
#[derive(Debug, Default)]
pub struct Watchdog {
    /// For the head and the first chunk together, and for each gap unless another limit is given.
    limit: Duration,
    /// Its owner may set it for an earlier time of its own.
    pub(crate) alarm: Alarm,
    /// When the current silence was first noticed. `None` until a poll finds nothing.
    silent_since: Option<Instant>,
    /// What the response head used of the limit.
    spent_on_head: Duration,
    pub(crate) chunks: u64,
    pub(crate) bytes: u64,
}

impl Watchdog {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit: duration::timeout(limit), ..Self::default() }
    }

    /// Waits for the response head. With it comes the watchdog for the body, its clock paused.
    pub(super) fn poll_head<F: Future>(
        &mut self,
        cx: &mut Context<'_>,
        head: Pin<&mut F>,
    ) -> Poll<Result<(F::Output, Self), Stalled>> {
        let Poll::Ready(head) = head.poll(cx) else { return self.poll_stalled(cx).map(Err) };
        Poll::Ready(Ok((head, self.for_the_body())))
    }

    /// The watchdog for the body, once the head has arrived.
    pub(crate) fn for_the_body(&mut self) -> Self {
        let waited = self.silent_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        // If the head was seen only after the limit, the consumer polled late, and that time does
        // not count.
        self.spent_on_head = if waited < self.limit { waited } else { Duration::ZERO };
        mem::take(self)
    }

    #[inline]
    pub(crate) fn note_chunk(&mut self, bytes: usize) {
        self.silent_since = None;
        self.chunks += 1;
        self.bytes += bytes as u64;
    }

    /// To be called when the inner poll was pending, and only then.
    #[inline]
    pub(super) fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Poll<Stalled> {
        IS_WAITING.set(true);
        self.poll_silence(cx, self.limit).map(|stalled| Stalled { is_a_layers: true, ..stalled })
    }

    /// Waits until the present silence has lasted for `limit`.
    #[inline]
    pub(crate) fn poll_silence(&mut self, cx: &mut Context<'_>, limit: Duration) -> Poll<Stalled> {
        if limit == duration::NEVER {
            return Poll::Pending;
        }
        let now = Instant::now();
        let at = self.stalls_at(now, limit);
        ready!(self.alarm.poll_until(cx, now, at));
        Poll::Ready(self.stalled(self.clock(Clock::Gap, limit).0, limit))
    }

    /// The clock that runs now. That is `clock` after the first chunk, and the first response's before.
    #[inline]
    pub(crate) fn clock(&self, clock: Clock, limit: Duration) -> (Clock, Duration) {
        if self.chunks == 0 { (Clock::FirstResponse, self.limit) } else { (clock, limit) }
    }

    /// Notes that there is silence `now`, and returns when it will have lasted too long.
    #[inline]
    pub(crate) fn stalls_at(&mut self, now: Instant, limit: Duration) -> Instant {
        let left = if self.chunks == 0 { limit.saturating_sub(self.spent_on_head) } else { limit };
        duration::after(*self.silent_since.get_or_insert(now), left)
    }

    pub(crate) fn stalled(&self, clock: Clock, limit: Duration) -> Stalled {
        Stalled { clock, limit, chunks: self.chunks, bytes: self.bytes, is_a_layers: false }
    }
}

/// A timer for a deadline that keeps moving later.
///
/// Resetting a `Sleep` is costly, so it is left to fire early and only then set again. Even polling
/// it is a cache miss among many streams, so it is left alone while it is known to be waiting.
#[derive(Debug, Default)]
pub(crate) struct Alarm {
    /// Allocated at the first wait, and never set later than the current deadline.
    sleep: Option<Pin<Box<Sleep>>>,
    /// When `sleep` fires and whom it wakes, if it has been told.
    armed: Option<(Instant, Waker)>,
}

impl Alarm {
    #[inline]
    pub(crate) fn poll_until(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        deadline: Instant,
    ) -> Poll<()> {
        match &self.armed {
            Some((at, waker)) if now < *at && *at <= deadline && waker.will_wake(cx.waker()) => {
                Poll::Pending
            }
            _ => self.arm(cx, deadline),
        }
    }

    fn arm(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        self.armed = None;
        let sleep = self.sleep.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        loop {
            // In a task that has spent its budget, a `Sleep` is pending without taking the waker.
            let takes_waker = coop::has_budget_remaining();
            if sleep.as_mut().poll(cx).is_pending() {
                self.armed = takes_waker.then(|| (sleep.deadline(), cx.waker().clone()));
                return Poll::Pending;
            } else if sleep.deadline() >= deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}
