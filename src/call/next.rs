//! Where a call goes after a vote: the route's step, within the limits.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    base::{history::StopReason, text},
    config::Resolved,
    hook::{Verdict, Vote},
    model::{ModelError, ModelRequest},
    route::{CallState, Patience, Route, Step, Wanted},
};

/// Asks the route and the limits about an attempt that was not accepted. Returns the wait for the
/// next one, and its step if it is the route's and not a policy's. An `obstacle` rules out any
/// attempt.
pub(super) fn next_attempt(
    state: &CallState,
    route: &Route,
    resolved: &Resolved,
    vote: &mut Vote<ModelRequest>,
    failure: Option<&ModelError>,
    obstacle: Option<StopReason>,
    clients_time: Duration,
) -> Result<(Duration, Option<Step>), StopReason> {
    let schedule = &route.schedule;
    let elapsed = state.started.elapsed();
    if elapsed >= resolved.values.call_timeout {
        return Err(StopReason::CallTimeout);
    }
    let mut voted = vote.tally.retry();
    // After so much silence, only a policy of the user's may go on.
    let user_retries = vote.tally.retriers.iter().any(|at| !resolved.is_a_default(*at));
    if schedule.silence_left().is_zero() && !user_retries && voted != Err(StopReason::NotRetryable)
    {
        voted = Err(StopReason::Silence);
    }
    // The route is not asked if a policy has stopped the call, or has an edit to try first.
    let wanted = match (&vote.tally.verdict, voted) {
        (Verdict::Stop, _) => None,
        (_, Ok(wait)) if wait > state.chain.limits.longest_wait(elapsed).min(clients_time) => {
            Some(Wanted::Spent)
        }
        (Verdict::Retry(retry), Ok(_)) if retry.edit.is_some() => None,
        (_, Ok(wait)) => Some(Wanted::RetryAfter(wait)),
        (_, Err(StopReason::NotRetryable)) => Some(Wanted::Nothing),
        (_, Err(_)) => Some(Wanted::Spent),
    };

    let request = &state.request;
    let may_go = |to| route.aimed_at(to, request).is_some();
    let now = Instant::now();
    let moved = wanted.and_then(|to| schedule.leave(to, now, route.places(), may_go));
    // A final error at a fallback only takes that fallback off the route.
    let is_spent =
        wanted == Some(Wanted::Spent) || wanted == Some(Wanted::Nothing) && !schedule.is_at_home();
    let is_patient = moved.is_none() && is_spent;
    // Each of a client's earlier tries is taken to have lasted for its timeout.
    let earlier =
        request.clients_timeout().unwrap_or_default().saturating_mul(request.earlier_tries());
    let patience = Patience {
        limit: resolved.values.patience,
        spent: earlier.saturating_add(elapsed),
        clients_time,
    };
    let step = moved.or_else(|| is_patient.then(|| schedule.wait_out(patience, now, may_go))?);
    let wait = match (step, voted) {
        (Some(step), _) => step.wait,
        (None, Ok(wait)) => wait,
        (None, Err(_)) if is_patient && schedule.has_spent(patience) => {
            return Err(StopReason::Patience);
        }
        (None, Err(_)) if is_patient && clients_time.is_zero() => {
            return Err(StopReason::ClientTimeout);
        }
        (None, Err(StopReason::NotRetryable)) if is_spent => return Err(StopReason::Exhausted),
        (None, Err(stop)) => return Err(stop),
    };
    if wait > clients_time {
        return Err(StopReason::ClientTimeout);
    } else if obstacle == Some(StopReason::Vetoed) {
        vote.record.setting = Some("stop_after_tokens");
    }
    obstacle.map_or_else(|| state.allow(wait, is_patient && step.is_some()), Err)?;

    if let Some(step) = step {
        let why = vote.tally.objection.as_deref().map(str::to_owned);
        let why = why.or(failure.map(ModelError::to_string)).unwrap_or_default();
        vote.record.decision = Some(match moved {
            Some(_) => ("fallback", text::printable(&route.describe(step.to, request, &why))),
            None => ("patient", text::printable(&why)),
        });
        // The edit was for a retry that is not made.
        vote.tally.verdict = Verdict::Pass;
    }
    Ok((wait, step))
}
