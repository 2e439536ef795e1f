use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::time::{Instant, Sleep, sleep_until};

/// A timer for a deadline that keeps moving later.
///
/// Resetting a `Sleep` is costly, so it is left to fire early and only then set again.
#[derive(Debug, Default)]
pub(crate) struct Alarm {
    /// Allocated at the first wait, and never set later than the current deadline.
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Alarm {
    #[inline]
    pub(crate) fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let sleep = self.sleep.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        loop {
            ready!(sleep.as_mut().poll(cx));
            if sleep.deadline() >= deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}
