//! How a call's attempts start: admitted by `Health`, sent, and perhaps raced against a hedge.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::future::{Either, select};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    recovery::{Recovery, continuation},
    run::{Call, Hedge, OpenAttempt},
};
use crate::{
    base::{
        duration::{NEVER, after},
        history::AttemptFacts,
    },
    hook::{pause, tell},
    model::{
        ModelError, ModelRequest,
        read::{self, Erased, Exchange, Lease, Progress, Reader, spans},
    },
    route::{Admission, Claim, Digest, Evidence, Permit, aim::aim},
    wire::{Background, ErrorKind},
};

/// How often observers are told that a call is still waiting.
const REMINDER: Duration = Duration::from_secs(5);
/// How often a call that was denied a hedge asks again.
const ASK_AGAIN: Duration = Duration::from_millis(100);

impl Call {
    /// Waits, and makes an attempt. It fails if the client does not get ready.
    pub(super) async fn attempt(
        &mut self,
        wait: Duration,
        recovery: &Recovery,
        job: Option<Box<Reader>>,
    ) -> Result<Progress, ModelError> {
        let permit = self.admit(wait, self.clients_time_left(recovery)).await;
        let ready = poll_fn(|cx| self.client.poll_ready(cx)).await;
        ready.map_err(|error| self.resolved.reading.not_ready(error, Some(&self.route.aimed)))?;
        let sent = self.send(permit, recovery, job);
        Ok(self.first_output(sent, recovery).await)
    }

    /// Sends an attempt at once, and returns the reading of it. A running `job` is rejoined.
    pub(super) fn send(
        &mut self,
        permit: Option<Permit>,
        recovery: &Recovery,
        job: Option<Box<Reader>>,
    ) -> impl Future<Output = Progress> + use<> {
        let (open, sent) = self.send_as(None, self.route.aimed.clone(), permit, recovery, job);
        if open.permit.as_ref().is_some_and(|permit| permit.is_probe) {
            self.span.in_scope(|| tracing::info!("probing a target"));
            tell!(self.state.notifier(), Probing {});
        }
        self.open = Some(open);
        sent
    }

    /// As `send`, with the `client` and the `aimed` request that a hedge has of its own.
    fn send_as(
        &mut self,
        client: Option<&mut Erased>,
        aimed: ModelRequest,
        permit: Option<Permit>,
        recovery: &Recovery,
        job: Option<Box<Reader>>,
    ) -> (OpenAttempt, impl Future<Output = Progress> + use<>) {
        self.may_have_acted = !self.is_harmless(&aimed);
        let _span = self.span.enter();
        let cannot_resume = |error| ModelError::new(ErrorKind::CannotResume, format!("{error}"));
        let request = match (&job, recovery) {
            (Some(job), _) => job.rejoining(&aimed),
            (None, Recovery::Resume(carry)) => {
                let how = self.resolved.values.continuation;
                let own = continuation(self.state.request.clone(), &carry.splicer, how);
                own.and_then(|own| aim(&own)).map_err(cannot_resume)
            }
            (None, _) => Ok(aimed.clone()),
        };
        self.copies.count([&self.state.request, &aimed, request.as_ref().unwrap_or(&aimed)]);
        self.state.set_target(|_| aimed.target_name());
        let facts = Arc::new(AttemptFacts::new(aimed.profile().model.clone(), aimed.uri()));
        let ticket = self.state.open(self.may_have_acted);
        let attempt = ticket.number;
        let notifier = self.state.notifier().cloned();
        let on_output =
            notifier.map(|to| Arc::new(move || tell!(Some(&to), Receiving { attempt })) as _);
        let values = &self.resolved.values;
        let limited = permit.as_ref().filter(|_| values.max_concurrency < u32::MAX);
        let exchange = Exchange {
            span: spans::attempt(&aimed, attempt),
            on_id: self.resolved.setup.stored.recorder(&self.state.request, &aimed),
            request: aimed,
            plan: self.plan.clone(),
            settings: self.resolved.reading.clone(),
            deadline: self.deadline,
            stretch: self.route.schedule.stretch(),
            lease: limited
                .map(|permit| permit.attach_lease(Lease::new(values.max_wait, self.deadline.at))),
            was_retried_below: false,
            continuing: matches!(recovery, Recovery::Resume(_)),
            on_output,
            sent: ticket.sent,
            facts: facts.clone(),
            first_head: self.first_head.clone().unwrap_or_default(),
            status: None,
            reported: None,
        };
        let sent = read::send(client.unwrap_or(&mut self.client), request, exchange, job);
        (OpenAttempt { ticket, facts, permit }, sent)
    }

    /// Reads an attempt, or its hedge, at least up to the model's first output.
    pub(super) async fn first_output(
        &mut self,
        sent: impl Future<Output = Progress>,
        recovery: &Recovery,
    ) -> Progress {
        let progress = match self.may_hedge(recovery) {
            true => Box::pin(self.race(sent)).await,
            false => sent.await,
        };
        let permit = self.open.as_mut().and_then(|open| open.permit.as_mut());
        if let (Progress::Output(..), Some(permit)) = (&progress, permit) {
            permit.note_output();
        }
        progress
    }

    /// The permit of a first attempt that may go at once to the call's own target.
    pub(super) fn admit_at_once(&mut self) -> Result<Option<Permit>, ()> {
        let Some((health, rules)) = &self.resolved.health else { return Ok(None) };
        let target = health.target(&self.route.aimed);
        let claim =
            if self.state.request.has_fallbacks { Claim::HasChoice } else { Claim::NoChoice };
        target.try_start(rules, self.queue_order, 0, claim).map(Some).map_err(drop)
    }

    /// Waits out `backoff`, and then for a target that admits the call. It moves there.
    async fn admit(&mut self, backoff: Duration, clients_time: Duration) -> Option<Permit> {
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
        // `Health` never fails a call. It may delay one by `max_wait` in all, and by half of what is
        // left of `retry_for` or `call_timeout`. Waiting is no attempt, and no stall clock runs.
        let time_left = resolved.chain.limits.time_left(self.state.started.elapsed());
        let half = |time: Duration| time.saturating_sub(backoff) / 2;
        let allowed = max_wait.saturating_sub(self.waited).min(half(time_left));
        let admission = Admission {
            rules,
            call: self.queue_order,
            attempts: self.state.history().attempts(),
            targets: [health.target(&self.route.aimed)].into_iter().chain(others).collect(),
            not_before: [not_before].into_iter().chain(owed).collect(),
            not_after: after(not_before, allowed),
            latest: after(not_before, half(clients_time)),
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
            self.was_delayed |= wait.is_imposed_by_health;
            let is_new = std::mem::replace(&mut self.waits_for, wait.reason) != wait.reason;
            if let Some(reason) = wait.reason.filter(|_| is_new || told.elapsed() >= REMINDER) {
                told = Instant::now();
                tracing::debug!(reason, "waiting for admission");
                tell!(self.state.notifier(), Waiting { reason });
            }
            let _ = timeout_at(wait.until, admission.woken.notified()).await;
            started = admission.try_start();
        };
        self.waits_for = None;
        self.waited += not_before.elapsed();
        if let Some(place) = place.checked_sub(1) {
            self.route.move_to(places[place], &mut self.state);
        }
        Some(permit)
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
            tell!(self.state.notifier().map(|to| to.at(target)), Held { reason, length });
        }
        Some(permit)
    }

    /// A request that may take effect, or that starts a job, is never sent twice at once.
    fn may_hedge(&self, recovery: &Recovery) -> bool {
        let profile = self.state.request.profile();
        self.resolved.values.hedge_after != NEVER
            // A continuation is read only once it has been joined to its answer.
            && !matches!(recovery, Recovery::Resume(_))
            && !self.may_have_acted
            && profile.may_generate
            && profile.background == Background::None
    }

    /// Whichever attempt has output first, or `first` if both fail. Reasoning is output, but headers
    /// and keep-alives are not. If one fails, the other runs on. The loser may still be billed.
    async fn race(&mut self, first: impl Future<Output = Progress>) -> Progress {
        let mut first = pin!(first);
        let second = match select(&mut first, pin!(self.send_hedge())).await {
            Either::Left((progress, _)) => return progress,
            Either::Right((second, _)) => second,
        };
        match select(first, pin!(second)).await {
            Either::Left((progress, _)) if progress.failure().is_none() => {
                self.lose_hedge(None);
                progress
            }
            Either::Right((progress, _)) if progress.failure().is_none() => {
                self.promote_hedge(None);
                progress
            }
            Either::Right((failed, first)) => {
                self.lose_hedge(Some(failed));
                first.await
            }
            Either::Left((failed, second)) => {
                let (open, outcome) = self.open.as_mut().zip(failed.failure()).expect("it failed");
                let digest = Digest::of(outcome, &self.route.aimed, open.ticket.sent);
                let permit = open.permit.take();
                self.learn(permit, digest.evidence, &self.route.aimed);
                let progress = second.await;
                if progress.failure().is_some() {
                    self.lose_hedge(Some(progress));
                    return failed;
                }
                self.promote_hedge(Some(digest));
                progress
            }
        }
    }

    /// Waits until a hedge is due and allowed, and sends it. It counts towards `max_attempts` and
    /// the retry budget. A call whose target has become held is exempt from the hedge budget.
    async fn send_hedge(&mut self) -> impl Future<Output = Progress> + use<> {
        let resolved = self.resolved.clone();
        let budget = &resolved.setup.hedges;
        sleep(resolved.values.hedge_after).await;
        loop {
            let permit = self.open.as_ref().and_then(|open| open.permit.as_ref());
            let is_free = permit.is_some_and(|permit| permit.target.is_held());
            let mut client = self.client.clone_box();
            if (is_free || budget.has_one())
                && poll_fn(|cx| client.poll_ready(cx)).await.is_ok()
                && (is_free || budget.take())
            {
                let admitted = self.admit_hedge();
                let is_over_a_limit = admitted.is_some()
                    && (self.is_out_of_tokens(&Digest::default())
                        || self.state.allow(Duration::ZERO, false).is_err());
                if let Some((place, aimed, permit)) = admitted.filter(|_| !is_over_a_limit) {
                    let target = &*aimed.target_name();
                    let attempt = self.open.as_ref().map_or(0, |open| open.ticket.number);
                    tracing::info!(attempt, target, "hedging");
                    tell!(self.state.notifier().map(|to| to.at(target)), Hedging { attempt });
                    let (attempt, sent) = self.send_as(
                        Some(&mut client),
                        aimed.clone(),
                        permit,
                        &Recovery::None,
                        None,
                    );
                    self.hedge = Some(Box::new(Hedge { attempt, place, aimed }));
                    return sent;
                } else if !is_free {
                    budget.give_back();
                }
                if is_over_a_limit {
                    drop(client);
                    return pending().await;
                }
            }
            drop(client);
            sleep(ASK_AGAIN).await;
        }
    }

    /// The first other target that is ready and admits a hedge, or else the current one.
    fn admit_hedge(&self) -> Option<(Option<usize>, ModelRequest, Option<Permit>)> {
        let now = Some(Instant::now());
        let others = self.route.others(&self.state.request).into_iter();
        let ready = others.filter(|(to, _)| self.route.schedule.ready_at(*to) <= now);
        let same = (None, self.route.aimed.clone());
        ready.map(|(to, aimed)| (Some(to), aimed)).chain([same]).find_map(|(place, aimed)| {
            let permit = self.resolved.health.as_ref().map(|(health, rules)| {
                health.target(&aimed).try_start(rules, self.queue_order, 0, Claim::Spare)
            });
            Some((place, aimed, permit.transpose().ok()?))
        })
    }

    /// Ends the hedge, which has `failed` or else was overtaken.
    fn lose_hedge(&mut self, failed: Option<Progress>) {
        let Some(hedge) = self.hedge.take() else { return };
        let Hedge { attempt, aimed, .. } = *hedge;
        let outcome = failed.as_ref().and_then(Progress::failure);
        let digest = outcome.map(|outcome| Digest::of(outcome, &aimed, attempt.ticket.sent));
        self.state.record(attempt.ended(digest.ok_or("overtaken")));
        self.learn(attempt.permit, digest.unwrap_or_default().evidence, &aimed);
        self.state.set_target(ModelRequest::target_name);
    }

    /// Makes the hedge the call's attempt, in place of the first, which has `failed` or else was
    /// overtaken.
    fn promote_hedge(&mut self, failed: Option<Digest>) {
        let Some(hedge) = self.hedge.take() else { return };
        if let Some(first) = self.open.replace(hedge.attempt) {
            self.state.record(first.ended(failed.ok_or("overtaken")));
            let is_elsewhere = self.route.aimed.endpoint() != hedge.aimed.endpoint();
            let evidence = if is_elsewhere { Evidence::Overtaken } else { Evidence::Nothing };
            self.learn(first.permit, evidence, &self.route.aimed);
        }
        if let Some(place) = hedge.place {
            self.route.move_to(place, &mut self.state);
        }
    }
}
