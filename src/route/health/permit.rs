//! An attempt that has started, and what its outcome does to its target.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use super::{
    breaker::{HoldCause, Outcomes},
    endpoint::{State, TargetRef},
    queue::{GRACE, QueueOrder},
    rate_limit::Undecided,
};
use crate::{
    base::{backoff::Backoff, lock},
    model::read::Lease,
    route::Evidence,
};

/// The longest hold, whatever a server or a replica says.
pub(super) const LONGEST_HOLD: Duration = Duration::from_secs(3600);
/// The hold of a spent key, if the server names no time, and of a fallback's refused key.
const SPENT: Duration = Duration::from_secs(300);

/// Beyond this many older attempts, all that are undecided are taken to be older.
const COUNTED: usize = 256;

/// Lets one attempt run. Dropping it frees the attempt's place, and counts as neither success nor
/// failure.
pub(crate) struct Permit {
    pub(crate) target: TargetRef,
    pub(crate) is_probe: bool,
    pub(super) call: u64,
    pub(super) attempt: (Instant, u64),
    /// For the endpoint's breaker and the key's, as they were when the attempt began: the epoch, and
    /// whether it was open.
    pub(super) breakers: [(u32, bool); 2],
    pub(super) has_output: bool,
}

impl Permit {
    /// From now on, its place counts only while `lease` holds.
    pub(crate) fn attach_lease(&self, lease: Lease) -> Arc<Lease> {
        let mut state = lock(&self.target.endpoint.state);
        let (_, key) = state.key(self.target.key, Instant::now());
        key.leases.entry(self.attempt.1).or_insert(Arc::new(lease)).clone()
    }

    /// Counts the attempt as a success for now, since an answer may go on for minutes.
    pub(crate) fn note_output(&mut self) {
        if std::mem::replace(&mut self.has_output, true) {
            return;
        }
        let TargetRef { endpoint, key: id } = &self.target;
        let mut state = lock(&endpoint.state);
        let now = Instant::now();
        state.accept(self.attempt, now);
        let (shared, key) = state.key(*id, now);
        if key.breaker.epoch == self.breakers[1].0 {
            key.breaker.level = 0;
        }
        for (breaker, (epoch, _)) in [shared, &mut key.breaker].into_iter().zip(self.breakers) {
            if let Some(cause) = (breaker.epoch == epoch).then(|| breaker.succeed(now)).flatten() {
                endpoint.publish(*id, cause, now);
            }
        }
    }

    /// Returns the reason and the length of the hold, if this trips a breaker. The whole stream
    /// counts, so a 200 that then stalls is a failure.
    pub(crate) fn settle(
        &mut self,
        evidence: Evidence,
        rules: &Rules,
    ) -> Option<(&'static str, Duration)> {
        if matches!(evidence, Evidence::Well) {
            self.note_output();
        }
        let TargetRef { endpoint, key: id } = &self.target;
        let mut state = lock(&endpoint.state);
        let now = Instant::now();
        if !self.has_output
            && matches!(evidence, Evidence::Failing | Evidence::Stalled(_) | Evidence::Limited(_))
        {
            self.count_refusal(&mut state, evidence, now);
        }
        let (shared, key) = state.key(*id, now);
        // An attempt from before a hold, or in spite of one, does not lengthen it.
        let [at_endpoint, at_key] = self.breakers;
        let may_trip = [at_endpoint == (shared.epoch, false), at_key == (key.breaker.epoch, false)];
        let hint = |hint: Option<Duration>| hint.filter(|hint| !hint.is_zero());
        let (cause, length) = match (evidence, may_trip) {
            (Evidence::Well, _) if at_endpoint.0 == shared.epoch => {
                if shared.state().is_none() {
                    shared.level = 0;
                }
                state.outcomes.add(None);
                return None;
            }
            (Evidence::Failing | Evidence::Overtaken | Evidence::Stalled(_), [true, _]) => {
                let on_trial = shared.is_on_trial();
                let backoff = rules.backoff.delay(shared.level);
                let (trips, silence) = match evidence {
                    Evidence::Stalled(silence) => (state.outcomes.add_stall(self.call), silence),
                    _ => (state.outcomes.add(Some(self.call)), Duration::ZERO),
                };
                // A probe may be silent for just as long, so the hold lasts at least as long as the
                // silence did.
                (trips || on_trial).then_some((HoldCause::Failing, backoff.max(silence)))?
            }
            // Without a wait from the server, a rate limit gets a quarter of the backoff.
            (Evidence::Limited(wait), [_, true]) => {
                let backoff = rules.backoff.delay(key.breaker.level) / 4;
                (HoldCause::Limited, hint(wait).unwrap_or(backoff))
            }
            (Evidence::Spent(wait), [_, true]) => (HoldCause::Spent, hint(wait).unwrap_or(SPENT)),
            _ => return None,
        };
        let length = length.min(LONGEST_HOLD);
        if cause == HoldCause::Failing {
            state.outcomes = Outcomes::default();
            state.breaker.trip(cause, now, now + length);
        } else {
            state.key(*id, now).1.breaker.trip(cause, now, now + length);
        }
        state.wake_all();
        endpoint.publish(*id, cause, now + length);
        Some((cause.as_str(), length))
    }

    /// Counts towards what makes calls wait: an outage, or the adaptive rate limit.
    fn count_refusal(&self, state: &mut State, evidence: Evidence, now: Instant) {
        let began = self.attempt.0;
        let id = self.target.key;
        state.undecided.remove(&self.attempt);
        state.refusal_time = now - began;
        state.accept_by_age(now);
        let mut older = state.undecided.range(..=(began, u64::MAX));
        if let Evidence::Limited(hint) = evidence {
            let mut older = older.take(COUNTED).filter(|(_, (key, _))| *key == id).peekable();
            let refused_before = older.peek().map_or(0, |(_, (_, refused))| *refused);
            let count =
                Some(older.count()).filter(|n| *n < COUNTED).unwrap_or(state.undecided.len());
            let older = Undecided { count: count as u32, refused_before };
            let hint = hint.unwrap_or_default().min(LONGEST_HOLD);
            state.key(id, now).1.limiter.refuse(began, older, hint, now);
        } else {
            state.outage.fail(self.call, older.next().is_some(), now);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = lock(&self.target.endpoint.state);
        state.undecided.remove(&self.attempt);
        // A key is never forgotten while an attempt is in flight.
        let (shared, key) = state.key(self.target.key, Instant::now());
        key.in_flight -= 1;
        key.leases.remove(&self.attempt.1);
        for (breaker, seen) in [shared, &mut key.breaker].into_iter().zip(self.breakers) {
            if seen == (breaker.epoch, false) && !self.has_output {
                breaker.give_back();
            }
        }
        key.queue.wake_first();
    }
}

/// A layer's settings, as they bear on health.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) backoff: Backoff,
    /// How long a probe may keep its place.
    pub(crate) probe_timeout: Duration,
    pub(crate) min_interval: Duration,
    pub(crate) max_concurrency: u32,
}

// Whether an attempt may start at a target.

/// How much an attempt needs a target. Each variant overrides more obstacles than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    /// It is optional, as a hedge is, so it starts only at a healthy target.
    Spare,
    /// It can fail over, so an open breaker refuses it.
    HasChoice,
    /// It waits only for an outage, the adaptive rate limit or a user's ceiling.
    NoChoice,
    /// It has waited enough. Only the user's ceilings stop it.
    Overdue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Breaker,
    SpentKey,
    Outage,
    /// With the time at which its queue last moved.
    RateLimit(Option<Instant>),
    Ceiling,
}

/// Why an attempt may not start.
#[derive(Clone, Copy)]
pub(crate) struct Blocked {
    pub(crate) obstacle: Obstacle,
    pub(crate) reason: &'static str,
    /// The earliest time at which it is worth asking again, unless another attempt ends first.
    pub(crate) until: Option<Instant>,
    /// Older calls wait, and the last of them will wake this one.
    pub(crate) is_behind: bool,
}

impl TargetRef {
    pub(crate) fn differs_by_key_alone(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.endpoint, &other.endpoint)
    }

    pub(crate) fn is_held(&self) -> bool {
        let mut state = lock(&self.endpoint.state);
        let (endpoint, key) = state.key(self.key, Instant::now());
        endpoint.is_on_trial() || key.breaker.is_on_trial()
    }

    /// Registers `woken`, which is notified when a hold begins or an outage ends. If the call
    /// `queues`, it is also notified when it is first in the queue.
    pub(crate) fn watch(&self, call: QueueOrder, woken: &Arc<Notify>, queues: bool) {
        let mut state = lock(&self.endpoint.state);
        state.waiters.entry(call).or_insert_with(|| woken.clone());
        let queue = &mut state.key(self.key, Instant::now()).1.queue;
        if queues { queue.join(call, woken) } else { queue.leave(call) }
    }

    pub(crate) fn unwatch(&self, call: QueueOrder) {
        let mut state = lock(&self.endpoint.state);
        state.waiters.remove(&call);
        state.key(self.key, Instant::now()).1.queue.leave(call);
    }

    /// Starts an attempt of a `call` that has made `attempts`.
    pub(crate) fn try_start(
        &self,
        rules: &Rules,
        call: QueueOrder,
        attempts: u32,
        claim: Claim,
    ) -> Result<Permit, Blocked> {
        let mut state = lock(&self.endpoint.state);
        let now = Instant::now();
        let next_acceptance = state.accept_by_age(now);
        let probe = state.outage.next_probe(attempts, now).filter(|_| claim < Claim::Overdue);
        let (endpoint, key) = state.key(self.key, now);
        let holds =
            [&mut *endpoint, &mut key.breaker].map(|h| h.blocks_until(now, rules.probe_timeout));
        let next_slot = key.limiter.next(now, key.queue.len() > 1);
        let is_limited = key.limiter.rate().is_some() && claim < Claim::Overdue;
        let is_unwell = is_limited || endpoint.state().or(key.breaker.state()).is_some();
        let limit = Obstacle::RateLimit(key.last_accepted);
        let is_behind = !key.queue.is_first(call);
        let has_ceiling = rules.max_concurrency < u32::MAX || !rules.min_interval.is_zero();
        let blocked = |obstacle, reason, until, is_behind| {
            Err(Blocked { obstacle, reason, until, is_behind })
        };

        if let Some((cause, until)) =
            holds.into_iter().flatten().max().filter(|_| claim < Claim::NoChoice)
        {
            let obstacle =
                if cause == HoldCause::Spent { Obstacle::SpentKey } else { Obstacle::Breaker };
            return blocked(obstacle, cause.as_str(), Some(until), false);
        } else if let Some(probe) = probe.filter(|probe| now < *probe) {
            let until = next_acceptance.map_or(probe, |next| next.min(probe));
            return blocked(Obstacle::Outage, HoldCause::Failing.as_str(), Some(until), false);
        } else if is_limited && next_slot.is_some() || claim == Claim::Spare && is_unwell {
            return blocked(limit, "calls are paced for a rate limit", next_slot, is_behind);
        } else if !key.has_room_under(rules.max_concurrency) {
            return blocked(Obstacle::Ceiling, "`max_concurrency` is reached", None, is_behind);
        } else if let next @ Some(_) = key.ceiling.next(now) {
            let reason = "`max_requests_per_minute` is reached";
            return blocked(Obstacle::Ceiling, reason, next, is_behind);
        } else if (is_limited || has_ceiling)
            && probe.is_none()
            && !key.queue.gives_way_to(call, now)
        {
            let obstacle = if is_limited { limit } else { Obstacle::Ceiling };
            return blocked(obstacle, "older calls go first", Some(now + GRACE), false);
        }
        key.in_flight += 1;
        key.limiter.start(now);
        let refused = key.limiter.refused;
        if !rules.min_interval.is_zero() {
            key.ceiling.start(now, rules.min_interval);
        }
        let breakers = [endpoint, &mut key.breaker];
        let seen = breakers.each_ref().map(|breaker| (breaker.epoch, breaker.is_open(now)));
        let is_probe =
            breakers.map(|breaker| breaker.start(now)).contains(&true) | state.outage.start(now);
        state.attempts += 1;
        let attempt = (now, state.attempts);
        state.undecided.insert(attempt, (self.key, refused));
        Ok(Permit {
            target: self.clone(),
            is_probe,
            call: call.1,
            attempt,
            breakers: seen,
            has_output: false,
        })
    }
}
