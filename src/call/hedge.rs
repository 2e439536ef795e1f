//! A second attempt beside one that is slow to begin its answer.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    time::Duration,
};

use futures::future::{Either, select};
use tokio::time::{Instant, sleep};

use super::{
    Call, Recovery,
    end::report,
    state::{Hedge, OpenAttempt},
};
use crate::{
    base::duration::NEVER,
    hook::{CallEvent, OutcomeFacts},
    model::{ModelRequest, read::Progress},
    route::{self, Claim, Evidence},
    wire::Background,
};

/// How often a call that was denied a hedge asks again.
const ASK_AGAIN: Duration = Duration::from_millis(100);
const OVERTAKEN: OutcomeFacts = OutcomeFacts { outcome: "overtaken", stop: None, usage: None };

impl Call {
    pub(super) fn may_hedge(&self, recovery: &Recovery) -> bool {
        let profile = self.state.request.profile();
        self.resolved.values.hedge_after != NEVER
            // A continuation is read only once it has been joined to its answer.
            && !matches!(recovery, Recovery::Resume(_))
            && self.is_harmless()
            && profile.may_generate
            && profile.background == Background::None
    }

    /// Whichever attempt has output first, or `first` if both fail.
    pub(super) async fn race(&mut self, first: impl Future<Output = Progress>) -> Progress {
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
                self.promote_hedge(&OVERTAKEN);
                progress
            }
            Either::Right((failed, first)) => {
                self.lose_hedge(Some(failed));
                first.await
            }
            Either::Left((failed, second)) => {
                let outcome = failed.failure().map(report);
                failed.failure().into_iter().for_each(|outcome| drop(self.learn_from(outcome)));
                let progress = second.await;
                if progress.failure().is_some() {
                    self.lose_hedge(Some(progress));
                    return failed;
                }
                self.promote_hedge(&outcome.unwrap_or(OVERTAKEN));
                progress
            }
        }
    }

    /// Waits until a hedge is due and allowed, and sends it.
    async fn send_hedge(&mut self) -> impl Future<Output = Progress> + use<> {
        sleep(self.resolved.values.hedge_after).await;
        let resolved = self.resolved.clone();
        let health = self.resolved.health.clone();
        let budget = &resolved.setup.hedges;
        loop {
            let is_free = self
                .open
                .iter()
                .flat_map(|open| &open.permit)
                .any(|permit| permit.target.is_held());
            let mut client = self.client.clone_box();
            if (is_free || budget.has_one())
                && poll_fn(|cx| client.poll_ready(cx)).await.is_ok()
                && (is_free || budget.take())
            {
                let others = self.route.others(&self.state.request).into_iter();
                let now = Some(Instant::now());
                let others = others.filter(|(to, _)| self.route.schedule.ready_at(*to) <= now);
                let same = (None, self.state.request.clone());
                let admitted = others.map(|(to, r)| (Some(to), r)).chain([same]).find_map(
                    |(target, request)| {
                        let enter = |(health, rules): &(route::Health, _)| {
                            health.target(&request).try_start(
                                rules,
                                self.queue_order,
                                0,
                                Claim::Spare,
                            )
                        };
                        let permit = health.as_ref().map(enter).transpose().ok()?;
                        Some((target, request, permit))
                    },
                );
                let over_a_limit = admitted.is_some() && !self.state.allows_another();
                if let Some((target, request, permit)) = admitted.filter(|_| !over_a_limit) {
                    self.announce_hedge(&request);
                    let (open, sent) =
                        self.send_as(Some(&mut client), &request, &Recovery::None, None);
                    self.hedge = Some(Box::new(Hedge {
                        attempt: OpenAttempt { permit, ..open },
                        target,
                        request,
                    }));
                    return sent;
                } else if !is_free {
                    budget.give_back();
                }
                if over_a_limit {
                    drop(client);
                    return pending().await;
                }
            }
            drop(client);
            sleep(ASK_AGAIN).await;
        }
    }

    fn announce_hedge(&self, request: &ModelRequest) {
        let target = &*request.target_name();
        let attempt = self.open.as_ref().map_or(0, |open| open.ticket.number);
        tracing::info!(attempt, target, "hedging");
        self.state.tell(|call, _| CallEvent::Hedging { call, target, attempt });
    }

    /// Ends the hedge, which has `failed` or else was overtaken.
    fn lose_hedge(&mut self, failed: Option<Progress>) {
        let Some(hedge) = self.hedge.take() else { return };
        let outcome = failed.as_ref().and_then(Progress::failure);
        self.state.abandon(hedge.attempt.ticket, &outcome.map_or(OVERTAKEN, report));
        let evidence =
            outcome.map_or(Evidence::Nothing, |outcome| Evidence::of(outcome, &hedge.request));
        self.learn(hedge.attempt.permit, evidence, &hedge.request);
        self.state.set_target(ModelRequest::target_name);
    }

    /// Makes the hedge the call's attempt, in place of the first.
    fn promote_hedge(&mut self, first: &OutcomeFacts) {
        let Some(hedge) = self.hedge.take() else { return };
        if let Some(OpenAttempt { ticket, permit, .. }) = self.open.replace(hedge.attempt) {
            self.state.abandon(ticket, first);
            let elsewhere = self.state.request.endpoint() != hedge.request.endpoint();
            let evidence = if elsewhere { Evidence::Overtaken } else { Evidence::Nothing };
            self.learn(permit, evidence, &self.state.request);
        }
        if let Some(target) = hedge.target {
            self.move_to(target);
        }
    }
}
