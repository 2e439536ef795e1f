//! Whether an attempt may start at a target.

use std::sync::Arc;

use tokio::{sync::Notify, time::Instant};

use super::{
    Permit, Rules,
    endpoint::TargetRef,
    hold::HoldCause,
    queue::{GRACE, QueueOrder},
};
use crate::base::lock;

/// How much an attempt needs a target. Each variant overrides more obstacles than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    /// It is optional, as a hedge is, so it starts only at a healthy target.
    Spare,
    /// It can go elsewhere, so a hold refuses it.
    HasChoice,
    /// It waits only for an outage, a pace or a ceiling.
    NoChoice,
    /// It has waited enough. Only the user's ceilings stop it.
    Overdue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Hold,
    SpentKey,
    Outage,
    /// With the time at which its queue last moved.
    Pace(Option<Instant>),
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
        endpoint.is_on_trial() || key.hold.is_on_trial()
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
        let holds = [&mut *endpoint, &mut key.hold].map(|h| h.objection(now, rules.probe_timeout));
        let paced = key.pace.next(now, key.queue.len() > 1);
        let is_paced = key.pace.rate().is_some() && claim < Claim::Overdue;
        let is_unwell = is_paced || endpoint.state().or(key.hold.state()).is_some();
        let pace = Obstacle::Pace(key.last_accepted);
        let is_behind = !key.queue.is_first(call);
        let has_ceiling = rules.max_concurrency < u32::MAX || !rules.min_interval.is_zero();
        let blocked = |obstacle, reason, until, is_behind| {
            Err(Blocked { obstacle, reason, until, is_behind })
        };

        if let Some((cause, until)) =
            holds.into_iter().flatten().max().filter(|_| claim < Claim::NoChoice)
        {
            let obstacle =
                if cause == HoldCause::Spent { Obstacle::SpentKey } else { Obstacle::Hold };
            return blocked(obstacle, cause.as_str(), Some(until), false);
        } else if let Some(probe) = probe.filter(|probe| now < *probe) {
            let until = next_acceptance.map_or(probe, |next| next.min(probe));
            return blocked(Obstacle::Outage, HoldCause::Failing.as_str(), Some(until), false);
        } else if is_paced && paced.is_some() || claim == Claim::Spare && is_unwell {
            return blocked(pace, "calls are paced for a rate limit", paced, is_behind);
        } else if key.in_flight >= rules.max_concurrency {
            return blocked(Obstacle::Ceiling, "`max_concurrency` is reached", None, is_behind);
        } else if let next @ Some(_) = key.ceiling.next(now) {
            return blocked(
                Obstacle::Ceiling,
                "`max_requests_per_minute` is reached",
                next,
                is_behind,
            );
        } else if (is_paced || has_ceiling) && probe.is_none() && !key.queue.gives_way_to(call, now)
        {
            let obstacle = if is_paced { pace } else { Obstacle::Ceiling };
            return blocked(obstacle, "older calls go first", Some(now + GRACE), false);
        }
        key.in_flight += 1;
        key.pace.start(now);
        let refused = key.pace.refused;
        if !rules.min_interval.is_zero() {
            key.ceiling.start(now, rules.min_interval);
        }
        let holds = [endpoint, &mut key.hold];
        let seen = holds.each_ref().map(|hold| (hold.epoch, hold.is_running(now)));
        let is_probe = holds.map(|hold| hold.start(now)).contains(&true) | state.outage.start(now);
        state.attempts += 1;
        let attempt = (now, state.attempts);
        state.undecided.insert(attempt, (self.key, refused));
        Ok(Permit {
            target: self.clone(),
            is_probe,
            call: call.1,
            attempt,
            holds: seen,
            has_output: false,
        })
    }
}
