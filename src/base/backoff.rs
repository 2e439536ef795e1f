use std::time::Duration;

use super::duration;

/// A schedule of waits.
///
/// Give it to one policy with [`with_backoff`](crate::PolicyExt::with_backoff), or add it as a
/// policy of its own: it then never asks for a retry, but is a floor under all of them.
///
/// ```
/// use std::time::Duration;
/// use tower_retry_hook::Backoff;
///
/// let backoff = Backoff::exponential(Duration::from_secs(4)).up_to(Duration::from_secs(20));
/// assert_eq!([0, 1, 2, 3].map(|n| backoff.delay(n).as_secs()), [4, 8, 16, 20]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    jitter: bool,
}

impl Backoff {
    /// Always the same wait.
    pub const fn constant(delay: Duration) -> Self {
        Self::exponential(delay).up_to(delay)
    }

    /// Starts at `first` and doubles, up to a minute or to `first` if that is longer.
    pub const fn exponential(first: Duration) -> Self {
        let max = if first.as_secs() < 60 { Duration::from_secs(60) } else { first };
        Self { first, max, jitter: false }
    }

    /// Sets the longest wait.
    pub const fn up_to(mut self, max: Duration) -> Self {
        self.max = max;
        self
    }

    pub(crate) fn at_most(self, max: Duration) -> Self {
        self.up_to(self.max.min(max))
    }

    /// Shortens each wait at random, by at most half, so that callers do not retry in step.
    pub const fn with_jitter(mut self) -> Self {
        self.jitter = true;
        self
    }

    /// The wait after `retries` earlier retries.
    pub fn delay(&self, retries: u32) -> Duration {
        // 96 doublings take one nanosecond past `Duration::MAX`.
        let doubled = (0..retries.min(96)).fold(self.first, |delay, _| delay.saturating_mul(2));
        let delay = doubled.min(self.max);
        if !self.jitter {
            return delay;
        }
        delay - duration::scale(delay, fastrand::f64() / 2.0).min(delay / 2)
    }
}
