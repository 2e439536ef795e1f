use std::{
    any::Any,
    cell::{OnceCell, RefCell},
    mem::ManuallyDrop,
};

use tokio::time::Instant;

use super::{observe::Notifier, tally::Count, tell};
use crate::base::history::History;

/// What a call remembers between attempts. One that succeeds at once never allocates it.
#[derive(Default)]
pub(super) struct Ledger {
    /// The number of the latest attempt.
    pub(super) opened: u32,
    pub(super) history: History,
    /// When the wait for the next attempt began, during it.
    pub(super) waiting_since: Option<Instant>,
    /// By place in the chain. Empty until the first retry.
    pub(super) counts: Vec<Count>,
    /// `None` without observers, and once the call has finished.
    pub(super) notifier: Option<Notifier>,
    /// What each policy keeps with `Attempt::with_state`, by its place in the chain.
    pub(super) states: RefCell<Vec<(usize, Box<dyn Any + Send>)>>,
}

impl Ledger {
    pub(super) fn count(&self, policy: usize) -> Count {
        self.counts.get(policy).copied().unwrap_or_default()
    }

    pub(super) fn end_wait(&mut self) {
        if let Some(since) = self.waiting_since.take() {
            self.history.end_wait(since.elapsed());
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.end_wait();
        tell!(&self.notifier, Dropped { history: &self.history });
    }
}

/// A box for what only a call that retries needs. A healthy call leaves it empty.
///
/// The drop code of a plain `Option<Box<T>>` saves registers before it finds `None`, which adds a
/// tenth to such a call. This looks first.
pub(super) struct LazyBox<T>(ManuallyDrop<OnceCell<Box<T>>>);

impl<T> LazyBox<T> {
    pub(super) const fn empty() -> Self {
        Self(ManuallyDrop::new(OnceCell::new()))
    }

    pub(super) fn get(&self) -> Option<&T> {
        self.0.get().map(Box::as_ref)
    }

    #[cold]
    pub(super) fn get_mut_or_init(&mut self, init: impl FnOnce() -> T) -> &mut T {
        self.0.get_or_init(|| Box::new(init()));
        self.0.get_mut().expect("filled on the line above")
    }

    #[cold]
    fn clear(&mut self) {
        self.0.take();
    }
}

impl<T: Default> LazyBox<T> {
    pub(super) fn get_or_default(&self) -> &T {
        self.0.get_or_init(Box::default)
    }

    pub(super) fn get_mut_or_default(&mut self) -> &mut T {
        self.get_mut_or_init(T::default)
    }
}

impl<T> Drop for LazyBox<T> {
    #[inline]
    fn drop(&mut self) {
        if self.get().is_some() {
            self.clear();
        }
    }
}
