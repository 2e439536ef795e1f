use std::{any::Any, cell::RefCell, sync::Arc};

use tokio::time::Instant;

use super::{CallEvent, notifier::Notifier};
use crate::base::{
    count::Count,
    history::{AttemptFacts, History},
};

/// What a call remembers between attempts. One that succeeds at once never allocates it.
#[derive(Default)]
pub(super) struct Ledger {
    /// The number of the latest attempt.
    pub(super) opened: u32,
    pub(super) history: History,
    /// The facts of the open attempts, at index `number % 2`. At most two are open, with numbers in a row.
    pub(super) open_facts: [Option<Arc<AttemptFacts>>; 2],
    /// When the wait for the next attempt began, during it.
    pub(super) waiting_since: Option<Instant>,
    /// By place in the chain. Empty until the first retry.
    pub(super) counts: Vec<Count>,
    /// `None` without observers, and once the call has finished.
    pub(super) notifier: Option<Notifier>,
    states: RefCell<Vec<(usize, Box<dyn Any + Send>)>>,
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

    pub(super) fn with_state<T, R>(&self, policy: usize, f: impl FnOnce(&mut T) -> R) -> R
    where
        T: Default + Send + 'static,
    {
        // The value is taken out while `f` runs, so that `f` may ask for state of another type.
        let kept = {
            let mut states = self.states.borrow_mut();
            let place = states.iter().position(|(p, state)| *p == policy && state.is::<T>());
            place.and_then(|place| states.swap_remove(place).1.downcast::<T>().ok())
        };
        let mut state = kept.unwrap_or_default();
        let value = f(&mut state);
        self.states.borrow_mut().push((policy, state));
        value
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        if let Some(notifier) = self.notifier.take() {
            self.end_wait();
            notifier.tell(|call, target| CallEvent::Dropped {
                call,
                target,
                history: &self.history,
            });
        }
    }
}
