//! When an attempt may start: one of its call's targets must admit it, and a hedge must be paid for.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use super::health::{Blocked, Claim, Obstacle, Permit, QueueOrder, Rules, TargetRef};
use crate::base::duration::after;

/// A call looks again at least this often, since the one that should wake it may not be polled.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const SHORTEST_SLEEP: Duration = Duration::from_millis(25);

/// Waits for one of a call's targets. Dropping it leaves every queue.
pub(crate) struct Admission<'a> {
    pub(crate) rules: &'a Rules,
    pub(crate) call: QueueOrder,
    pub(crate) attempts: u32,
    /// The target where the call is comes first.
    pub(crate) targets: Vec<TargetRef>,
    /// The end of the backoff that the call owes to each.
    pub(crate) not_before: Vec<Instant>,
    /// When the call stops waiting and is sent anyway. That is put off while its queue keeps
    /// moving.
    pub(crate) not_after: Instant,
    /// It is never put off past this, for the sake of the client's own timeout.
    pub(crate) latest: Instant,
    pub(crate) max_wait: Duration,
    pub(crate) woken: Arc<Notify>,
}

/// Why a call waits, and when it should look again. One that is only backing off has no reason.
pub(crate) struct Wait {
    pub(crate) reason: Option<&'static str>,
    /// It waits for an outage or the adaptive rate limit, and not for a ceiling that the user set.
    pub(crate) is_imposed_by_health: bool,
    pub(crate) until: Instant,
}

/// A target that has let the call start, by its place in the list.
type Admitted = (usize, Permit);

impl Admission<'_> {
    pub(crate) fn try_start(&self) -> Result<Admitted, Wait> {
        let now = Instant::now();
        if now < self.not_before[0] {
            // A call that is backing off fails over as soon as its target is held and another is not.
            let may_leave = self.targets[0].is_held();
            return self.try_each(Claim::HasChoice, |_| may_leave).map_err(|blocks| {
                let until = blocks.iter().map(|(_, blocked)| self.next_look(blocked, now));
                Wait {
                    reason: None,
                    is_imposed_by_health: false,
                    until: until.fold(self.not_before[0], Instant::min),
                }
            });
        }
        let holds = match self.try_each(Claim::HasChoice, |_| true) {
            Ok(admitted) => return Ok(admitted),
            Err(blocks) => blocks,
        };
        // Every target is held, so holds are ignored. But a key that is out of quota is used only
        // if all are.
        let is_usable = |(_, blocked): &(usize, Blocked)| blocked.obstacle != Obstacle::SpentKey;
        let mut usable: Vec<_> = holds.iter().filter(|b| is_usable(b)).map(|b| b.0).collect();
        usable.extend(usable.is_empty().then_some(0));
        let mut blocks = match self.try_each(Claim::NoChoice, |place| usable.contains(&place)) {
            Ok(admitted) => return Ok(admitted),
            Err(blocks) => blocks,
        };
        let overdue = blocks.iter().map(|(_, blocked)| self.overdue_at(blocked, now)).max();
        if let Some((place, first)) = blocks.first_mut().filter(|_| overdue <= Some(now)) {
            match self.targets[*place].try_start(self.rules, self.call, 0, Claim::Overdue) {
                Ok(permit) => return Ok((*place, permit)),
                Err(blocked) => *first = blocked,
            }
        }
        let looks = blocks.iter().map(|(_, blocked)| self.next_look(blocked, now));
        let until =
            looks.chain(overdue.filter(|at| *at > now)).fold(now + LONGEST_SLEEP, Instant::min);
        // A target that is well and at its ceiling is the one that the call is really waiting for.
        let cause = blocks.iter().find(|(_, b)| b.obstacle == Obstacle::Ceiling).or(blocks.first());
        let is_imposed_by_health = cause.is_some_and(|(_, b)| b.obstacle != Obstacle::Ceiling);
        Err(Wait { reason: cause.map(|(_, blocked)| blocked.reason), is_imposed_by_health, until })
    }

    /// Asks the targets that are `wanted` in order, and queues at those alone. The first that
    /// admits the call wins, since a change of target loses the prompt cache.
    fn try_each(
        &self,
        claim: Claim,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Admitted, Vec<(usize, Blocked)>> {
        let mut blocks: Vec<(usize, Blocked)> = Vec::new();
        for (place, target) in self.targets.iter().enumerate() {
            // A ceiling is no reason to change the model, but another key will do.
            let outranked = blocks.iter().any(|(earlier, blocked)| {
                blocked.obstacle == Obstacle::Ceiling
                    && !self.targets[*earlier].differs_by_key_alone(target)
            });
            // It queues before it asks, so that no wake-up can fall between the two.
            let asks = wanted(place) && !outranked && self.not_before[place] <= Instant::now();
            target.watch(self.call, &self.woken, asks);
            match asks.then(|| target.try_start(self.rules, self.call, self.attempts, claim)) {
                Some(Ok(permit)) => return Ok((place, permit)),
                Some(Err(blocked)) => blocks.push((place, blocked)),
                None => {}
            }
        }
        Err(blocks)
    }

    fn overdue_at(&self, blocked: &Blocked, now: Instant) -> Instant {
        let Obstacle::RateLimit(moved) = blocked.obstacle else {
            return self.not_after.min(self.latest);
        };
        let overdue = moved
            .map_or(self.not_after, |at| after(at, self.max_wait).max(self.not_after))
            .min(self.latest);
        // A call does not begin a wait that would end after its limit.
        if blocked.until > Some(overdue) { now } else { overdue }
    }

    fn next_look(&self, blocked: &Blocked, now: Instant) -> Instant {
        match (blocked.until, blocked.is_behind) {
            (Some(until), false) => until,
            (until, _) => {
                let sleep = (now - self.not_before[0]).clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
                until.unwrap_or(now).max(now + sleep)
            }
        }
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.targets.iter().for_each(|target| target.unwatch(self.call));
    }
}

const CALLS_FOR_A_HEDGE: u32 = 10;
const BURST: u32 = 10;

/// Limits hedges to a tenth of calls, plus a burst of ten. The number is how many more calls it
/// takes to pay for the hedges so far.
#[derive(Default)]
pub(crate) struct HedgeBudget(AtomicU32);

impl HedgeBudget {
    pub(crate) fn count_call(&self) {
        self.repay(1);
    }

    pub(crate) fn has_one(&self) -> bool {
        owing_one_more(self.0.load(Relaxed)).is_some()
    }

    pub(crate) fn take(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, owing_one_more).is_ok()
    }

    pub(crate) fn give_back(&self) {
        self.repay(CALLS_FOR_A_HEDGE);
    }

    fn repay(&self, calls: u32) {
        let less = |owed: u32| (owed > 0).then(|| owed.saturating_sub(calls));
        let _ = self.0.fetch_update(Relaxed, Relaxed, less);
    }
}

fn owing_one_more(owed: u32) -> Option<u32> {
    Some(owed + CALLS_FOR_A_HEDGE).filter(|owed| *owed <= BURST * CALLS_FOR_A_HEDGE)
}
