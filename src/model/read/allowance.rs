use std::time::Duration;

use tokio::time::Instant;

use crate::base::duration::{self, NEVER};

/// An allowance of time that chunks do not renew, unlike a stall timeout's.
///
/// It runs only while the reader waits on the provider, or reads chunks that bring nothing.
#[derive(Default)]
pub(super) struct Allowance {
    limit: Duration,
    spent: Duration,
    running_since: Option<Instant>,
    /// The clock ran while the task was not being polled, so some of the time may be the
    /// consumer's.
    parked: bool,
    excused: bool,
}

impl Allowance {
    pub(super) fn renew(&mut self, limit: Duration) {
        self.limit = limit;
        self.spent = Duration::ZERO;
        self.running_since = None;
        self.parked = false;
        self.excused = false;
    }

    pub(super) fn limit(&self) -> Duration {
        self.limit
    }

    pub(super) fn spent(&self) -> Duration {
        self.spent.saturating_add(self.running_since.map_or(Duration::ZERO, |at| at.elapsed()))
    }

    /// Stops the clock, since the consumer is at work.
    pub(super) fn pause(&mut self) {
        let Some(since) = self.running_since.take() else { return };
        let spent = self.spent.saturating_add(since.elapsed());
        // A consumer that polls well after the limit was busy elsewhere, and real output may be
        // queued behind the keep-alive that it just read. So, once, the allowance grows by that
        // lateness.
        let late = spent.saturating_sub(self.limit);
        if self.parked && !late.is_zero() && !std::mem::replace(&mut self.excused, true) {
            self.spent = self.spent.max(self.limit.saturating_sub(late));
        } else {
            self.spent = spent;
        }
        self.parked = false;
    }

    /// Keeps the clock running while the consumer handles a piece.
    pub(super) fn park(&mut self) {
        self.parked = true;
        self.running_since.get_or_insert_with(Instant::now);
    }

    /// Called after a chunk with no output. The clock keeps running, even if the next chunk is ready.
    pub(super) fn is_spent(&mut self) -> bool {
        if self.limit == NEVER {
            return false;
        }
        self.pause();
        self.running_since = Some(Instant::now());
        self.spent >= self.limit
    }

    /// For when the body is pending: keeps the clock running, and returns when it will be spent.
    pub(super) fn spent_at(&mut self, now: Instant) -> Option<Instant> {
        self.parked = true;
        let since = *self.running_since.get_or_insert(now);
        (self.limit != NEVER).then(|| duration::after(since, self.limit.saturating_sub(self.spent)))
    }
}
