//! An attempt that has started, and what its outcome does to its target.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Evidence, Rules,
    endpoint::{State, TargetRef},
    hold::{HoldCause, Outcomes},
    pace::Undecided,
};
use crate::base::lock;

/// The longest hold, whatever a server or a replica says.
pub(super) const LONGEST_HOLD: Duration = Duration::from_secs(3600);
/// The hold of a spent key, if the server names no time.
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
    /// For the endpoint's hold and the key's, as they were when the attempt began: the epoch, and
    /// whether the hold was running.
    pub(super) holds: [(u32, bool); 2],
    pub(super) has_output: bool,
}

impl Permit {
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
        key.hold.level *= u32::from(key.hold.epoch != self.holds[1].0);
        for (hold, (epoch, _)) in [shared, &mut key.hold].into_iter().zip(self.holds) {
            if let Some(cause) = (hold.epoch == epoch).then(|| hold.succeed(now)).flatten() {
                endpoint.publish(*id, cause, now);
            }
        }
    }

    /// Returns the reason and the length of a hold that this begins.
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
        let has_say =
            [self.holds[0] == (shared.epoch, false), self.holds[1] == (key.hold.epoch, false)];
        let hint = |hint: Option<Duration>| hint.filter(|hint| !hint.is_zero());
        let (cause, length) = match (evidence, has_say) {
            (Evidence::Well, _) if self.holds[0].0 == shared.epoch => {
                shared.level *= u32::from(shared.state().is_some());
                state.outcomes.add(None);
                return None;
            }
            (Evidence::Failing | Evidence::Overtaken, [true, _]) => {
                let on_trial = shared.is_on_trial();
                let length = rules.backoff.delay(shared.level);
                (state.outcomes.add(Some(self.call)) || on_trial)
                    .then_some((HoldCause::Failing, length))?
            }
            (Evidence::Stalled(silence), [true, _]) => {
                // A probe may be silent for just as long, so the hold lasts at least as long as the
                // silence did.
                let length = rules.backoff.delay(shared.level).max(silence);
                let on_trial = shared.is_on_trial();
                (state.outcomes.add_stall(self.call) || on_trial)
                    .then_some((HoldCause::Failing, length))?
            }
            (Evidence::Limited(wait), [_, true]) => {
                (HoldCause::Limited, hint(wait).unwrap_or(rules.backoff.delay(key.hold.level) / 4))
            }
            (Evidence::Spent(wait), [_, true]) => (HoldCause::Spent, hint(wait).unwrap_or(SPENT)),
            _ => return None,
        };
        let length = length.min(LONGEST_HOLD);
        if cause == HoldCause::Failing {
            state.outcomes = Outcomes::default();
            state.hold.begin(cause, now, now + length);
        } else {
            state.key(*id, now).1.hold.begin(cause, now, now + length);
        }
        state.wake_all();
        endpoint.publish(*id, cause, now + length);
        Some((cause.as_str(), length))
    }

    /// Counts towards what makes calls wait: an outage, or a pace.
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
            state.key(id, now).1.pace.refuse(began, older, hint, now);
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
        for (hold, seen) in [shared, &mut key.hold].into_iter().zip(self.holds) {
            if seen == (hold.epoch, false) && !self.has_output {
                hold.give_back();
            }
        }
        key.queue.wake_first();
    }
}
