//! One limit on what all calls hold: their requests, edited copies of those, and responses.
//!
//! The call that holds most may pass the limit, and is not counted against the rest, so that one always
//! finishes. When the rest pass it, the largest of them are told to end. Nothing waits for room, so
//! nothing can deadlock.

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

/// Ending a call that holds less would free next to nothing.
const SMALL: usize = 32 << 10;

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
    /// The length that its request announces, which takes no room until it has come.
    announced: usize,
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

    fn change(&self, id: u64, bytes: isize) {
        let mut state = lock(&self.state);
        state.add(id, bytes);
        state.make_room(self.limit);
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

    fn make_room(&mut self, limit: usize) {
        if self.used - self.ending <= limit {
            return;
        }
        let mut staying: Vec<_> =
            self.calls.values().filter(|call| !call.signal.must_end.load(Relaxed)).collect();
        let most = (0..staying.len()).rev().max_by_key(|at| staying[*at].bytes);
        let exempt = most.map_or(0, |at| staying.remove(at).bytes);
        staying.retain(|call| !call.is_finished && call.bytes >= SMALL.min(limit / 100).max(1));
        // Of calls of about the same size the newest goes first, or else they would keep ending each other.
        staying.sort_by_key(|call| call.bytes.max(call.announced).ilog2());
        while self.used - self.ending - exempt > limit
            && let Some(largest) = staying.pop()
        {
            self.ending += largest.bytes;
            largest.signal.must_end.store(true, Relaxed);
            largest.signal.waker.wake();
        }
    }
}

impl Share {
    pub fn announce(&self, bytes: usize) {
        lock(&self.budget.state).calls.entry(self.id).or_default().announced = bytes;
    }

    /// Appends `chunk`, unless the budget has no room for it. The whole `length` may be known.
    pub fn append(
        &self,
        buffer: &mut Vec<u8>,
        chunk: &[u8],
        length: Option<usize>,
    ) -> Result<(), ModelError> {
        let needed = buffer.len() + chunk.len();
        if needed > buffer.capacity() {
            // Each step copies the buffer, so a known length is reached in few, and the last copies at
            // most half. A client must still send a sixteenth of the room that it gets.
            let capacity = match length {
                Some(length) if length / 16 <= needed => length.max(needed),
                Some(_) => needed * 8,
                None => needed.saturating_mul(2).min(self.budget.limit).max(needed),
            };
            self.budget.change(self.id, (capacity - buffer.capacity()) as isize);
            if self.must_end() || buffer.try_reserve_exact(capacity - buffer.len()).is_err() {
                return Err(no_room());
            }
        }
        buffer.extend_from_slice(chunk);
        Ok(())
    }

    /// A meter through which the library reports the call's other memory.
    pub fn meter(&self) -> MemoryMeter {
        let budget = self.budget.clone();
        let id = self.id;
        MemoryMeter::new(move |change| budget.change(id, change))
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
    let why = "the gateway has no room for this call (see --max-buffered)";
    ModelError::new(ErrorKind::Overload, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives each call its bytes in turn, and says which must end.
    fn ended<const N: usize>(sizes: [isize; N]) -> [bool; N] {
        let budget = Budget::new(1000);
        let shares = sizes.map(|_| budget.share());
        shares.iter().zip(sizes).for_each(|(share, bytes)| budget.change(share.id, bytes));
        let ended = shares.each_ref().map(|share| share.must_end());
        drop(shares);
        assert_eq!((budget.used(), lock(&budget.state).ending), (0, 0));
        ended
    }

    #[test]
    fn one_call_may_pass_the_limit_and_of_the_rest_the_largest_and_newest_goes_first() {
        assert_eq!(ended([5000, 500, 500]), [false; 3]);
        assert_eq!(ended([20, 5000, 990, 20]), [false, false, true, false]);
        assert_eq!(ended([400, 400, 400, 390]), [false, false, false, true]);
    }

    #[test]
    fn a_call_that_holds_next_to_nothing_is_never_ended() {
        assert_eq!(ended([5; 300]), [false; 300]);
    }
}
