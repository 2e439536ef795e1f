//! Where and when a call's next attempt goes, under `Health`.

use std::time::Duration;

use tokio::time::Instant;

use super::Call;
use crate::{
    hook::{CallEvent, pause},
    model::{ModelRequest, Outcome},
    route::{Admission, Cause, Claim, Permit, Sign},
};

impl Call {
    /// The permit of a first attempt that may go at once to the call's own target.
    pub(super) fn admit_at_once(&mut self) -> Result<Option<Permit>, ()> {
        let Some((health, rules)) = &self.resolved.health else { return Ok(None) };
        let permit = health.gate(&self.state.request).enter(rules, self.turn, Claim::Usual);
        permit.map(Some).map_err(drop)
    }

    /// Waits out `backoff`, and then for a target that admits the call. It moves there.
    pub(super) async fn admit(&mut self, backoff: Duration) -> Option<Permit> {
        let resolved = self.resolved.clone();
        let Some((health, rules)) = &resolved.health else {
            pause(backoff).await;
            return None;
        };
        let others = self.route.others(Cause::Health, &self.state.request).into_iter();
        let (targets, gates): (Vec<_>, Vec<_>) =
            others.map(|(target, request)| (target, health.gate(&request))).unzip();
        let gates = [health.gate(&self.state.request)].into_iter().chain(gates);
        pause(Duration::ZERO).await;

        let mut admission =
            Admission::new(rules, self.turn, gates, backoff, resolved.chain.limits.max_wait);
        let mut told = Instant::now();
        let (place, permit) = loop {
            let reason = match admission.try_enter(self.state.longest_wait()) {
                Ok(admitted) => break admitted,
                Err(reason) => reason,
            };
            let is_new = std::mem::replace(&mut self.waits_for, reason) != reason;
            if let Some(reason) = reason.filter(|_| is_new || told.elapsed().as_secs() >= 2) {
                told = Instant::now();
                tracing::debug!(reason, "waiting for admission");
                self.state.tell(|call, target| CallEvent::Waiting { call, target, reason });
            }
            admission.changed().await;
        };
        self.waits_for = None;
        if let Some(place) = place.checked_sub(1) {
            self.move_to(targets[place], Cause::Health);
        }
        Some(permit)
    }

    /// Tells `Health` how the open attempt ended.
    pub(super) fn learn_from(&mut self, outcome: &Outcome) {
        let Some(permit) = self.open.as_mut().and_then(|open| open.permit.take()) else { return };
        self.learn(Some(permit), Sign::of(outcome, &self.state.request), &self.state.request);
    }

    /// Tells `Health` what an attempt showed.
    pub(super) fn learn(&self, permit: Option<Permit>, sign: Sign, request: &ModelRequest) {
        let Some((permit, (_, rules))) = permit.zip(self.resolved.health.as_ref()) else { return };
        let Some((reason, length)) = permit.settle(sign, rules) else { return };
        let target = &*request.target_name();
        tracing::warn!(target, reason, ?length, "holding a target");
        self.state.tell(|call, _| CallEvent::Held { call, target, reason, length });
    }
}
