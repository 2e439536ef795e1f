use std::{sync::Arc, time::Duration};

use tower::retry::budget::Budget;

use crate::base::{
    duration::{MILLISECOND, NEVER},
    history::StopReason,
};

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

    /// Allows a retry. The budget comes last, so that only a retry that happens is paid for.
    /// `beyond_max_wait` is for a retry that has a limit of its own on time.
    pub(super) fn allow(
        &self,
        attempts: u32,
        elapsed: Duration,
        wait: Duration,
        beyond_max_wait: bool,
    ) -> Result<(), StopReason> {
        let next_start = elapsed.saturating_add(wait);
        if self.max_attempts.is_some_and(|max| attempts >= max) {
            Err(StopReason::MaxAttempts)
        } else if wait > self.max_wait && !beyond_max_wait {
            Err(StopReason::MaxWait)
        } else if next_start > self.retry_for {
            Err(StopReason::RetryFor)
        } else if self.call_timeout != NEVER && next_start >= self.call_timeout {
            Err(StopReason::CallTimeout)
        } else if self.budget.as_ref().is_some_and(|budget| !budget.withdraw()) {
            Err(StopReason::Budget)
        } else {
            Ok(())
        }
    }
}
