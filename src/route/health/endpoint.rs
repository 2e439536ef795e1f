//! One model at one endpoint, and the keys that are used there.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};

use super::{
    breaker::{CircuitBreaker, HoldCause, Outcomes},
    outage::Outage,
    queue::{Queue, QueueOrder},
    rate_limit::{RateLimiter, Spacing},
};
use crate::{base::lock, model::read::Lease};

/// How many keys are remembered, beyond those in use.
const KEYS_AT_AN_ENDPOINT: usize = 256;
/// An attempt with no outcome yet must be at least this old to count as accepted.
const QUICKEST_ACCEPTANCE: Duration = Duration::from_millis(250);

/// Holds for other replicas to hear of, each with its end: by endpoint, key and cause.
pub(super) type Outbox = Option<mpsc::Sender<((u64, u64, HoldCause), Instant)>>;

#[derive(Default)]
pub(super) struct Endpoint {
    pub(super) id: u64,
    /// Unset while it is known only from another replica.
    pub(super) name: OnceLock<String>,
    pub(super) state: Mutex<State>,
    pub(super) replicas: Outbox,
}

/// One key at one endpoint.
#[derive(Clone)]
pub(crate) struct TargetRef {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) key: u64,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) breaker: CircuitBreaker,
    pub(super) outcomes: Outcomes,
    pub(super) outage: Outage,
    pub(super) keys: BTreeMap<u64, Key>,
    /// The attempts that are neither accepted nor refused, by start and number. Each has its key,
    /// and how often that had been refused before.
    pub(super) undecided: BTreeMap<(Instant, u64), (u64, u32)>,
    pub(super) attempts: u64,
    /// How long the latest refusal took.
    pub(super) refusal_time: Duration,
    /// The calls that wait for this endpoint, or are backing off.
    pub(super) waiters: BTreeMap<QueueOrder, Arc<Notify>>,
}

#[derive(Default)]
pub(super) struct Key {
    pub(super) breaker: CircuitBreaker,
    pub(super) limiter: RateLimiter,
    pub(super) ceiling: Spacing,
    pub(super) in_flight: u32,
    /// Those of the attempts in flight that have one, by their number.
    pub(super) leases: BTreeMap<u64, Arc<Lease>>,
    pub(super) queue: Queue,
    pub(super) last_accepted: Option<Instant>,
    used: Option<Instant>,
}

impl State {
    /// The endpoint's circuit breaker, and the key.
    pub(super) fn key(&mut self, id: u64, now: Instant) -> (&mut CircuitBreaker, &mut Key) {
        if !self.keys.contains_key(&id) {
            make_room(&mut self.keys, KEYS_AT_AN_ENDPOINT, |key| {
                (key.in_flight == 0 && key.queue.len() == 0).then(|| key.keep_order())
            });
        }
        let key = self.keys.entry(id).or_default();
        key.used = Some(now);
        (&mut self.breaker, key)
    }

    /// Counts as accepted the attempts that have run for much longer than a refusal takes, and
    /// returns when the next one will have. Refusals are quick and answers slow, so waiting for the
    /// answers would make every target look as if it mostly refused.
    pub(super) fn accept_by_age(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let attempt = *self.undecided.first_key_value()?.0;
            let due = attempt.0 + (self.refusal_time * 2).max(QUICKEST_ACCEPTANCE);
            if now < due {
                return Some(due);
            }
            self.accept(attempt, now);
        }
    }

    pub(super) fn accept(&mut self, attempt: (Instant, u64), now: Instant) {
        let Some((id, _)) = self.undecided.remove(&attempt) else { return };
        let (_, key) = self.key(id, now);
        key.last_accepted = Some(now);
        key.limiter.accept(attempt.0, now, key.queue.len() > 0);
        if self.outage.end() {
            self.wake_all();
        }
    }

    pub(super) fn wake_all(&self) {
        self.waiters.values().for_each(|call| call.notify_one());
    }
}

impl Key {
    pub(super) fn has_room_under(&self, ceiling: u32) -> bool {
        let lapsed = || self.leases.values().filter(|lease| lease.has_lapsed()).count() as u32;
        self.in_flight < ceiling || self.in_flight - lapsed() < ceiling
    }

    fn keep_order(&self) -> KeepOrder {
        (self.breaker.state().is_some() || self.limiter.rate().is_some(), self.used)
    }
}

impl Endpoint {
    pub(super) fn keep_order(&self) -> KeepOrder {
        let state = lock(&self.state);
        let own = (state.breaker.state().is_some(), None);
        state.keys.values().map(Key::keep_order).fold(own, |a, b| (a.0 || b.0, a.1.max(b.1)))
    }

    /// If the outbox is full, the other replicas find out for themselves.
    pub(super) fn publish(&self, key: u64, cause: HoldCause, until: Instant) {
        let key = if cause == HoldCause::Failing { 0 } else { key };
        if let Some(outbox) = &self.replicas {
            let _ = outbox.try_send(((self.id, key, cause), until));
        }
    }

    pub(super) fn lift(&self, id: u64) {
        let mut state = lock(&self.state);
        let now = Instant::now();
        let (endpoint, key) = state.key(id, now);
        for breaker in [endpoint, &mut key.breaker] {
            breaker.lift().into_iter().for_each(|cause| self.publish(id, cause, now));
        }
        key.limiter = RateLimiter::default();
        state.outcomes = Outcomes::default();
        state.outage = Outage::default();
        state.wake_all();
    }

    pub(super) fn describe(&self) -> Vec<TargetHealth> {
        let Some(name) = self.name.get() else { return Vec::new() };
        let state = lock(&self.state);
        let now = Instant::now();
        let describe = |(id, key): (&u64, &Key)| {
            let holds = state.breaker.state().into_iter().chain(key.breaker.state());
            let hold = holds.max_by_key(|(_, until)| *until);
            TargetHealth {
                name: name.clone(),
                key: *id,
                hold: hold.map(|(cause, _)| cause.as_str()),
                held_for: hold.map_or(Duration::ZERO, |(_, until)| until - now),
                pace: key.limiter.rate(),
                in_flight: key.in_flight,
                waiting: key.queue.len(),
                endpoint: self.id,
            }
        };
        state.keys.iter().map(describe).collect()
    }
}

// Keeps a table bounded, since a gateway's callers choose the models and keys.

/// Orders entries for eviction, lowest first: whether one has a tripped breaker or a rate limit,
/// and when it was last used.
pub(super) type KeepOrder = (bool, Option<Instant>);

/// Once the table has `most` entries, evicts those with the lowest [`KeepOrder`]. The closure
/// returns `None` for an entry that is in use, which is never evicted.
pub(super) fn make_room<V>(
    map: &mut BTreeMap<u64, V>,
    most: usize,
    keep_order: impl Fn(&V) -> Option<KeepOrder>,
) {
    let batch = most / 4;
    if map.len() < most || !map.len().is_multiple_of(batch) {
        return;
    }
    let mut idle: Vec<_> = map.iter().filter_map(|(id, v)| Some((keep_order(v)?, *id))).collect();
    idle.sort_unstable();
    idle.truncate(map.len() + batch - most);
    for (_, id) in idle {
        map.remove(&id);
    }
}

/// The state of one key, for one model at one endpoint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TargetHealth {
    /// The model and the host, as in [`CallEvent::target`](crate::CallEvent::target).
    pub name: String,
    /// A keyed hash, which tells the keys of a pool apart.
    pub key: u64,
    /// Why it is held, or is still being probed after a hold.
    pub hold: Option<&'static str>,
    /// The time until the hold's probe.
    pub held_for: Duration,
    /// Attempts a second, while it is paced.
    pub pace: Option<f64>,
    /// Attempts that have not ended.
    pub in_flight: u32,
    /// Calls that wait for it.
    pub waiting: usize,
    pub(super) endpoint: u64,
}
