//! The order in which calls get a key's scarce places.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

/// How long a free place is kept for the first in the queue, which may be a future that nobody polls.
pub(super) const GRACE: Duration = Duration::from_millis(20);

/// When a call began, and a number of its own. The oldest goes first.
pub(crate) type QueueOrder = (Instant, u64);

#[derive(Default)]
pub(super) struct Queue {
    calls: BTreeMap<QueueOrder, Arc<Notify>>,
    /// Since when a place has been kept for the first.
    kept_since: Option<Instant>,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    pub(super) fn is_first(&self, call: QueueOrder) -> bool {
        self.calls.first_key_value().is_none_or(|(first, _)| call <= *first)
    }

    pub(super) fn join(&mut self, call: QueueOrder, woken: &Arc<Notify>) {
        self.calls.entry(call).or_insert_with(|| woken.clone());
    }

    pub(super) fn leave(&mut self, call: QueueOrder) {
        if self.is_first(call) && self.calls.remove(&call).is_some() {
            self.kept_since = None;
            self.wake_first();
        }
        self.calls.remove(&call);
    }

    /// Whether `call` may have a place that is free. The first in the queue is passed over if it does not take it.
    pub(super) fn gives_way_to(&mut self, call: QueueOrder, now: Instant) -> bool {
        if self.is_first(call) {
            return true;
        }
        let is_missed = now >= *self.kept_since.get_or_insert(now) + GRACE;
        if is_missed {
            self.calls.pop_first();
            self.kept_since = None;
        }
        self.wake_first();
        is_missed
    }

    pub(super) fn wake_first(&self) {
        self.calls.values().take(1).for_each(|call| call.notify_one());
    }
}
