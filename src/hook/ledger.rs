use std::{any::Any, cell::RefCell};

use tokio::time::Instant;

use super::{Verdict, ballot::Ballot};
use crate::base::history::History;

/// What a call remembers between attempts. One that succeeds at once never allocates it.
pub(super) struct Ledger {
    /// The number of the attempt in progress, or of the last one.
    pub(super) number: u32,
    /// When that attempt was sent.
    pub(super) sent: Instant,
    pub(super) history: History,
    /// By place in the chain. Empty until the first retry.
    counts: Vec<Count>,
    states: RefCell<Vec<(usize, Box<dyn Any + Send>)>>,
}

/// How many of the retries so far a policy had a hand in.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub(super) retries: u32,
    pub(super) floors: u32,
}

impl Ledger {
    pub(super) fn new(sent: Instant) -> Self {
        let (history, counts, states) = Default::default();
        Self { number: 1, sent, history, counts, states }
    }

    pub(super) fn count(&self, policy: usize) -> Count {
        self.counts.get(policy).copied().unwrap_or_default()
    }

    /// Counts a retry that is going to happen.
    pub(super) fn raise_counts<Req>(&mut self, ballot: &Ballot<Req>, policies: usize) {
        self.counts.resize(policies, Count::default());
        for &policy in &ballot.retriers {
            self.counts[policy].retries = self.counts[policy].retries.saturating_add(1);
        }
        for &(policy, _) in &ballot.floors {
            self.counts[policy].floors = self.counts[policy].floors.saturating_add(1);
        }
        if matches!(&ballot.verdict, Verdict::Retry(retry) if retry.fresh) {
            self.counts.truncate(ballot.decider + 1);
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
