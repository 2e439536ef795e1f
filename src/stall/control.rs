use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    time::Duration,
};

/// The limits on silence.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clocks {
    /// For the response head and the first chunk together.
    pub(crate) first_response: Duration,
    pub(crate) gap: Duration,
    /// Replaces `gap` while the [`Control`] says that the model is thinking.
    pub(crate) thinking_gap: Duration,
}

impl Clocks {
    pub(super) const fn all(limit: Duration) -> Self {
        Self { first_response: limit, gap: limit, thinking_gap: limit }
    }
}

/// Lets the layers above adjust the clocks of one call.
#[derive(Debug, Default)]
pub(crate) struct Control {
    stalls: AtomicU32,
    thinking: AtomicBool,
}

impl Control {
    /// Doubles `limit` for each stall so far, up to four times its value, so that a slow request
    /// is not killed the same way twice.
    pub(crate) fn stretch(&self, limit: Duration) -> Duration {
        limit.saturating_mul(1 << self.stalls.load(Relaxed))
    }

    pub(crate) fn note_stall(&self) {
        self.stalls.store((self.stalls.load(Relaxed) + 1).min(2), Relaxed);
    }

    pub(crate) fn set_thinking(&self, thinking: bool) {
        self.thinking.store(thinking, Relaxed);
    }

    pub(super) fn is_thinking(&self) -> bool {
        self.thinking.load(Relaxed)
    }
}
