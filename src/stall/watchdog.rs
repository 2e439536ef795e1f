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

// A model call and a `StallTimeout` below it meet here. Layers between may box its types, or call it
// from another task, so only a poll can show that it is there.
thread_local! {
    static STRETCH: Cell<Stretch> = const { Cell::new(Stretch::NONE) };
    static IS_WAITING: Cell<bool> = const { Cell::new(false) };
}

/// How a model call lengthens a limit on silence.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    /// Zero turns the limit off.
    pub(crate) factor: u32,
    /// It makes no limit longer than this many seconds.
    pub(crate) up_to: u32,
}

impl Stretch {
    pub(crate) const NONE: Self = Self { factor: 1, up_to: 0 };
    pub(crate) const OFF: Self = Self { factor: 0, up_to: 0 };

    #[inline]
    pub(crate) fn of(self, limit: Duration) -> Duration {
        match self.factor {
            0 => duration::NEVER,
            1 => limit,
            factor => {
                limit.saturating_mul(factor).min(Duration::from_secs(self.up_to.into())).max(limit)
            }
        }
    }

    /// Applies to each `StallTimeout` that `poll` reaches. Also returns whether one is timing a wait.
    #[inline]
    pub(crate) fn during<T>(self, poll: impl FnOnce() -> T) -> (T, bool) {
        let _outer = Restore(STRETCH.replace(self));
        IS_WAITING.set(false);
        (poll(), IS_WAITING.get())
    }
}

/// Puts the outer stretch back, after a panic too.
struct Restore(Stretch);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        STRETCH.set(self.0);
    }
}

/// Times the silences of one response, from the request to the last chunk.
#[derive(Debug, Default)]
pub struct Watchdog {
    /// For the head and the first chunk together, and for each gap.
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
        self.poll_silence(cx, STRETCH.get().of(self.limit))
            .map(|stalled| Stalled { is_from_a_layer: true, ..stalled })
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
        Poll::Ready(
            self.stalled(if self.chunks == 0 { Clock::FirstResponse } else { Clock::Gap }, limit),
        )
    }

    /// Notes that there is silence `now`, and returns when it will have lasted too long.
    #[inline]
    pub(crate) fn stalls_at(&mut self, now: Instant, limit: Duration) -> Instant {
        let left = if self.chunks == 0 { limit.saturating_sub(self.spent_on_head) } else { limit };
        duration::after(*self.silent_since.get_or_insert(now), left)
    }

    pub(crate) fn stalled(&self, clock: Clock, limit: Duration) -> Stalled {
        Stalled { clock, limit, chunks: self.chunks, bytes: self.bytes, is_from_a_layer: false }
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
