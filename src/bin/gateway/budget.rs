//! One limit on what all calls hold: their requests, edited copies of those, and responses.
//!
//! A request that does not fit is refused. When a call grows past the limit, the newest calls are
//! told to end until the rest fit. Nothing waits for room, so nothing can deadlock.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Context,
};

use futures::task::AtomicWaker;
use tower_retry_hook::{ErrorKind, ModelError, model::MemoryMeter};

use super::lock;

pub struct Budget {
    pub limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: usize,
    /// The part of `used` that is held by calls which have been told to end.
    ending: usize,
    /// The oldest first.
    calls: BTreeMap<u64, Holder>,
    last_id: u64,
}

#[derive(Default)]
struct Holder {
    bytes: usize,
    /// Its answer is whole, and only waits for its client.
    is_finished: bool,
    signal: Arc<Signal>,
}

#[derive(Default)]
struct Signal {
    must_end: AtomicBool,
    waker: AtomicWaker,
}

/// One call's part of the budget. Dropping it gives that back.
pub struct Share {
    budget: Arc<Budget>,
    id: u64,
    signal: Arc<Signal>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, state: Mutex::default() })
    }

    pub fn used(&self) -> usize {
        lock(&self.state).used
    }

    pub fn share(self: &Arc<Self>) -> Arc<Share> {
        let mut state = lock(&self.state);
        state.last_id += 1;
        let id = state.last_id;
        let signal = state.calls.entry(id).or_default().signal.clone();
        Arc::new(Share { budget: self.clone(), id, signal })
    }
}

impl State {
    fn add(&mut self, id: u64, change: isize) {
        let Some(holder) = self.calls.get_mut(&id) else { return };
        holder.bytes = holder.bytes.saturating_add_signed(change);
        self.used = self.used.saturating_add_signed(change);
        if holder.signal.must_end.load(Relaxed) {
            self.ending = self.ending.saturating_add_signed(change);
        }
    }

    /// The oldest call is never told to end, so that one always finishes.
    fn end_the_newest(&mut self, limit: usize) {
        let can_end = |call: &&Holder| !call.is_finished && !call.signal.must_end.load(Relaxed);
        let mut calls = self.calls.values().filter(can_end);
        calls.next();
        while self.used - self.ending > limit
            && let Some(newest) = calls.next_back()
        {
            self.ending += newest.bytes;
            newest.signal.must_end.store(true, Relaxed);
            newest.signal.waker.wake();
        }
    }
}

impl Share {
    /// Makes `buffer` hold this many bytes, unless the budget has no room for them.
    pub fn grow(&self, buffer: &mut Vec<u8>, capacity: usize) -> Result<(), ModelError> {
        let more = capacity.saturating_sub(buffer.capacity());
        let mut state = lock(&self.budget.state);
        if state.used.saturating_add(more) > self.budget.limit {
            return Err(no_room());
        }
        state.add(self.id, more as isize);
        drop(state);
        buffer.try_reserve_exact(capacity.saturating_sub(buffer.len())).map_err(|_| no_room())
    }

    /// A meter through which the library reports the call's other memory.
    pub fn meter(&self) -> MemoryMeter {
        let budget = self.budget.clone();
        let id = self.id;
        MemoryMeter::new(move |change| {
            let mut state = lock(&budget.state);
            state.add(id, change);
            state.end_the_newest(budget.limit);
        })
    }

    pub fn finish(&self) {
        lock(&self.budget.state).calls.entry(self.id).or_default().is_finished = true;
    }

    /// Wakes this task when the call must end.
    pub fn watch(&self, cx: &Context<'_>) {
        self.signal.waker.register(cx.waker());
    }

    pub fn must_end(&self) -> bool {
        self.signal.must_end.load(Relaxed)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = lock(&self.budget.state);
        let bytes = state.calls.get(&self.id).map_or(0, |call| call.bytes);
        state.add(self.id, -(bytes as isize));
        state.calls.remove(&self.id);
    }
}

pub fn no_room() -> ModelError {
    ModelError::new(
        ErrorKind::Overload,
        "the gateway has no room for this call (see --max-buffered)",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_calls_end_until_the_rest_fit_and_the_oldest_never_does() {
        let budget = Budget::new(100);
        let shares = [(); 4].map(|()| budget.share());
        let grow = |place: usize, bytes| {
            let mut state = lock(&budget.state);
            state.add(shares[place].id, bytes);
            state.end_the_newest(100);
            shares.each_ref().map(|share| share.must_end())
        };
        (0..4).for_each(|place| _ = grow(place, 25));
        assert_eq!(grow(1, 10), [false, false, false, true]);
        assert_eq!(grow(1, 10), [false, false, false, true]);
        shares[2].finish();
        assert_eq!(grow(0, 500), [false, true, false, true]);
        assert!(budget.share().grow(&mut Vec::new(), 1).is_err());
        drop(shares);
        assert_eq!((budget.used(), lock(&budget.state).ending), (0, 0));
    }
}
