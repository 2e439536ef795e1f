//! Where and when a call's next attempt goes, under `Health`.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::Call;
use crate::{
    base::duration::after,
    hook::{CallEvent, pause},
    model::{ModelRequest, Outcome},
    route::{Admission, Claim, Evidence, Permit},
};

/// How often observers are told that a call is still waiting.
const REMINDER: Duration = Duration::from_secs(5);

impl Call {
    /// The permit of a first attempt that may go at once to the call's own target.
    pub(super) fn admit_at_once(&mut self) -> Result<Option<Permit>, ()> {
        let Some((health, rules)) = &self.resolved.health else { return Ok(None) };
        let target = health.target(&self.state.request);
        let claim = if self.route.has_fallbacks() { Claim::HasChoice } else { Claim::NoChoice };
        target.try_start(rules, self.queue_order, 0, claim).map(Some).map_err(drop)
    }

    /// Waits out `backoff`, and then for a target that admits the call. It moves there.
    pub(super) async fn admit(&mut self, backoff: Duration) -> Option<Permit> {
        let resolved = self.resolved.clone();
        let Some((health, rules)) = &resolved.health else {
            self.state.announce_retry(backoff);
            pause(backoff).await;
            return None;
        };
        let others = self.route.others(&self.state.request).into_iter();
        let (places, others): (Vec<_>, Vec<_>) =
            others.map(|(place, request)| (place, health.target(&request))).unzip();
        pause(Duration::ZERO).await;

        let max_wait = resolved.chain.limits.max_wait;
        let now = Instant::now();
        let not_before = after(now, backoff);
        let owed = places.iter().map(|place| self.route.schedule.ready_at(*place).unwrap_or(now));
        let mut allowed = max_wait.saturating_sub(self.waited);
        // Half of the time that the call has left is kept for its attempts.
        allowed = allowed.min(self.state.time_left().saturating_sub(not_before - now) / 2);
        let admission = Admission {
            rules,
            call: self.queue_order,
            attempts: self.state.history().attempts(),
            targets: [health.target(&self.state.request)].into_iter().chain(others).collect(),
            not_before: [not_before].into_iter().chain(owed).collect(),
            not_after: after(not_before, allowed),
            max_wait,
            woken: Arc::default(),
        };
        let mut told = Instant::now();
        let mut started = admission.try_start();
        self.state.announce_retry(if started.is_ok() { Duration::ZERO } else { backoff });
        let (place, permit) = loop {
            let wait = match started {
                Ok(admitted) => break admitted,
                Err(wait) => wait,
            };
            self.was_delayed |= wait.is_healths_choice;
            let is_new = std::mem::replace(&mut self.waits_for, wait.reason) != wait.reason;
            if let Some(reason) = wait.reason.filter(|_| is_new || told.elapsed() >= REMINDER) {
                told = Instant::now();
                tracing::debug!(reason, "waiting for admission");
                self.state.tell(|call, target| CallEvent::Waiting { call, target, reason });
            }
            admission.sleep(wait).await;
            started = admission.try_start();
        };
        self.waits_for = None;
        self.waited += not_before.elapsed();
        if let Some(place) = place.checked_sub(1) {
            self.move_to(places[place]);
        }
        Some(permit)
    }

    /// Whether the call's retries of refusals count as half. They do, within `max_wait` of its
    /// start, once `Health` has delayed it, since `Health` may have moved its attempts into the
    /// next outage.
    pub(super) fn is_owed_retries(&self) -> bool {
        self.was_delayed && self.queue_order.0.elapsed() < self.resolved.chain.limits.max_wait
    }

    /// Tells `Health` how the open attempt ended. Its place is free once the permit is dropped.
    pub(super) fn learn_from(&mut self, outcome: &Outcome) -> Option<Permit> {
        let permit = self.open.as_mut()?.permit.take()?;
        self.learn(Some(permit), Evidence::of(outcome, &self.state.request), &self.state.request)
    }

    /// Tells `Health` what an attempt showed.
    pub(super) fn learn(
        &self,
        permit: Option<Permit>,
        evidence: Evidence,
        request: &ModelRequest,
    ) -> Option<Permit> {
        let (mut permit, (_, rules)) = permit.zip(self.resolved.health.as_ref())?;
        if let Some((reason, length)) = permit.settle(evidence, rules) {
            let target = &*request.target_name();
            tracing::warn!(target, reason, ?length, "holding a target");
            self.state.tell(|call, _| CallEvent::Held { call, target, reason, length });
        }
        Some(permit)
    }
}
