//! One limit on the bytes of all requests that are kept.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

pub struct Budget {
    pub limit: usize,
    used: AtomicUsize,
}

/// One request's bytes. Dropping it gives them back.
pub struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share { budget: self.clone(), bytes: 0 }
    }
}

impl Share {
    /// Makes `buffer` hold this many bytes, unless the budget has no room for them.
    #[must_use]
    pub fn grow(&mut self, buffer: &mut Vec<u8>, capacity: usize) -> bool {
        let (more, Budget { limit, used }) =
            (capacity.saturating_sub(buffer.capacity()), &*self.budget);
        let with_more = |used: usize| used.checked_add(more).filter(|sum| sum <= limit);
        if used.fetch_update(Relaxed, Relaxed, with_more).is_err() {
            return false;
        }
        self.bytes += more;
        buffer.try_reserve_exact(capacity.saturating_sub(buffer.len())).is_ok()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
