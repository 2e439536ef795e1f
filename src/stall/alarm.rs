use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use tokio::{
    task::coop,
    time::{Instant, Sleep, sleep_until},
};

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
