use std::{sync::Arc, time::Duration};

use tower::retry::budget::Budget;

use crate::base::duration::{MILLISECOND, NEVER};

/// The opt-in limits, which apply after the vote.
#[derive(Clone)]
pub(crate) struct Limits {
    pub(crate) max_attempts: Option<u32>,
    pub(crate) max_wait: Duration,
    pub(crate) retry_for: Duration,
    pub(crate) call_timeout: Duration,
    pub(crate) budget: Option<Arc<dyn Budget + Send + Sync>>,
}

impl Limits {
    pub(super) const NONE: Self = Self {
        max_attempts: None,
        max_wait: NEVER,
        retry_for: NEVER,
        call_timeout: NEVER,
        budget: None,
    };

    pub(crate) fn longest_wait(&self, elapsed: Duration) -> Duration {
        self.max_wait.min(self.time_left(elapsed))
    }

    pub(crate) fn time_left(&self, elapsed: Duration) -> Duration {
        self.retry_for.min(self.call_timeout.saturating_sub(MILLISECOND)).saturating_sub(elapsed)
    }
}
