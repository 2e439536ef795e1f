use std::{
    borrow::Cow,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Attempt, CallEvent, Chain, Decision, Verdict, attempt::CallFacts, lazy_box::LazyBox,
    ledger::Ledger, limits::Limits, notifier::Notifier, tally::Tally,
};
use crate::{
    base::{
        count::Count,
        history::{AttemptFacts, History, Record, StopReason},
        text,
        usage::Usage,
    },
    route::{Route, Step},
};

/// The votes, counts and history of one call. Whoever drives it does the sending and the waiting.
pub(crate) struct RetryState<Req, Res, E> {
    pub(crate) chain: Arc<Chain<Req, Res, E>>,
    pub(crate) request: Req,
    started: Instant,
    ledger: LazyBox<Ledger>,
}

/// An attempt that is open. It is either settled by a vote or abandoned.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) number: u32,
    pub(crate) sent: Instant,
}

/// The vote on one outcome.
pub(crate) struct Vote<Req> {
    ticket: Ticket,
    ended: Instant,
    tally: Tally<Req>,
    /// The policies at this place and after it have been asked.
    asked: usize,
    /// The decision of the policy at `asked`, until it is added to the tally.
    pub(super) uncounted: Option<Decision<Req>>,
}

impl<Req> Vote<Req> {
    pub(super) fn new(ticket: Ticket, asked: usize) -> Self {
        Self { ticket, ended: Instant::now(), tally: Tally::new(), asked, uncounted: None }
    }

    /// Whether any policy wanted another attempt.
    pub(crate) fn has_objection(&self) -> bool {
        self.tally.objection.is_some()
    }

    /// Makes each retry so far count as half, towards the policies' limits and their backoff.
    pub(crate) fn count_by_halves(&mut self) {
        self.tally.by_halves = true;
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        matches!(self.tally.verdict, Verdict::Exhausted(_))
    }
}

/// What the driver knows about an outcome, and the chain cannot see.
pub(crate) struct OutcomeFacts {
    /// `"ok"`, or a label for what went wrong.
    pub(crate) outcome: &'static str,
    /// Why the call stops if no policy objects. `None` for a success.
    pub(crate) stop: Option<StopReason>,
    pub(crate) usage: Option<Usage>,
}

/// Why a policy wants another attempt, and the setting that governs it.
pub(crate) struct Objection {
    pub(crate) reason: Cow<'static, str>,
    pub(crate) setting: Option<&'static str>,
}

/// A retry that has won its vote and passed the limits.
pub(crate) struct Next {
    pub(crate) wait: Duration,
    pub(crate) step: Option<Step>,
}

impl<Req, Res, E> RetryState<Req, Res, E> {
    /// For a `request` that the chain has prepared.
    #[inline]
    pub(crate) fn begin(chain: Arc<Chain<Req, Res, E>>, request: Req, at: Instant) -> Self {
        if let Some(budget) = &chain.limits.budget {
            budget.deposit();
        }
        Self { chain, request, started: at, ledger: LazyBox::empty() }
    }

    /// The ticket of a first attempt that went out as the call began, without [`open`](Self::open).
    pub(super) fn first_ticket(&self) -> Ticket {
        Ticket { number: 1, sent: self.started }
    }

    /// Tells observers that the call has begun.
    pub(crate) fn introduce(&mut self, target: impl FnOnce(&Req) -> String) {
        let Some(observers) = self.chain.observers.clone() else { return };
        let notifier = Notifier::new(observers, target(&self.request).into());
        notifier.tell(|call, target| CallEvent::Began { call, target });
        self.ledger.get_mut_or_default().notifier = Some(notifier);
    }

    /// Names the target in the events that follow.
    pub(crate) fn set_target(&mut self, name: impl FnOnce(&Req) -> String) {
        if let Some(notifier) = &mut self.ledger.get_mut_or_default().notifier {
            notifier.target = name(&self.request).into();
        }
    }

    pub(crate) fn notifier(&self) -> Option<&Notifier> {
        self.ledger.get()?.notifier.as_ref()
    }

    pub(crate) fn tell<'a>(&'a self, event: impl FnOnce(u64, &'a str) -> CallEvent<'a>) {
        if let Some(notifier) = self.notifier() {
            notifier.tell(event);
        }
    }

    pub(crate) fn open(&mut self, facts: Option<Arc<AttemptFacts>>) -> Ticket {
        let ledger = self.ledger.get_mut_or_default();
        ledger.end_wait();
        ledger.opened = ledger.opened.max(ledger.history.attempts()).saturating_add(1);
        let attempt = ledger.opened;
        ledger.open_facts[attempt as usize % 2] = facts;
        self.tell(|call, target| CallEvent::AttemptStarted { call, target, attempt });
        Ticket { number: attempt, sent: Instant::now() }
    }

    /// Whether the limits allow an attempt that no policy asked for.
    pub(crate) fn allows_another(&self) -> bool {
        let attempts = self.ledger.get_or_default().opened;
        self.chain.limits.allow(attempts, self.started.elapsed(), Duration::ZERO, false).is_ok()
    }

    /// How long the limits on time still allow an attempt to start.
    pub(crate) fn time_left(&self) -> Duration {
        self.chain.limits.time_left(self.started.elapsed())
    }

    pub(crate) fn history(&self) -> &History {
        &self.ledger.get_or_default().history
    }

    /// The request, and the policies' counts by their place in the chain.
    pub(crate) fn request_and_counts(&mut self) -> (&mut Req, &mut Vec<Count>) {
        (&mut self.request, &mut self.ledger.get_mut_or_default().counts)
    }

    /// Asks the policies about a first attempt, with no tally while they all pass.
    #[inline]
    pub(super) fn first_vote(&self, result: &Result<Res, E>) -> Option<(usize, Decision<Req>)> {
        for (policy, entry) in self.chain.entries.iter().enumerate().rev() {
            let attempt = Attempt { call: self, result, voting: None, policy, route: None };
            let decision = entry.policy.decide(&attempt);
            if !matches!(decision, Decision::Now(Verdict::Pass)) {
                return Some((policy, decision));
            }
            // `Pass` owns nothing, so this leaks nothing. Dropping it adds a tenth to a healthy call.
            std::mem::forget(decision);
        }
        None
    }

    pub(crate) fn vote_on(&self, ticket: Ticket) -> Vote<Req> {
        Vote::new(ticket, self.chain.entries.len())
    }

    /// Asks each policy that has not voted yet.
    pub(crate) fn poll_vote(
        &mut self,
        cx: &mut Context<'_>,
        vote: &mut Vote<Req>,
        result: &Result<Res, E>,
        route: Option<&Route>,
    ) -> Poll<()> {
        loop {
            if let Some(Decision::Later(future)) = &mut vote.uncounted {
                vote.uncounted = Some(Decision::Now(ready!(future.as_mut().poll(cx))));
            }
            if let Some(Decision::Now(verdict)) = vote.uncounted.take() {
                vote.tally.cast(vote.asked, self.within_count(vote, verdict));
            }
            let Some(policy) = vote.asked.checked_sub(1) else { return Poll::Ready(()) };
            let voting = Some((vote.ticket.number, &vote.tally));
            let attempt = Attempt { call: self, result, voting, policy, route };
            vote.uncounted = Some(self.chain.entries[policy].policy.decide(&attempt));
            vote.asked = policy;
        }
    }

    /// Why the policies object to an outcome, whether or not the call then moves.
    pub(crate) fn objection(&self, vote: &Vote<Req>) -> Option<Objection> {
        let Tally { before_the_step, decider, objection, .. } = &vote.tally;
        let (policy, reason) =
            before_the_step.clone().or_else(|| Some((*decider, objection.clone()?)))?;
        Some(Objection { reason, setting: self.chain.entries[policy].setting })
    }

    /// Turns a `Retry` past the policy's own limit into `Exhausted`.
    fn within_count(&self, vote: &Vote<Req>, verdict: Verdict<Req>) -> Verdict<Req> {
        let policy = vote.asked;
        let retries = || self.ledger.get_or_default().count(policy).retries;
        let spent = |max| vote.tally.counted(retries()) >= max;
        match verdict {
            Verdict::Retry(retry) if self.max_retries(policy).is_some_and(spent) => {
                Verdict::Exhausted(retry.reason)
            }
            verdict => verdict,
        }
    }

    /// Acts on a finished vote. Returns the retry, or else ends the call. The driver may know of
    /// an `obstacle` that rules out any retry.
    pub(crate) fn settle(
        &mut self,
        vote: Vote<Req>,
        result: &Result<Res, E>,
        report: &OutcomeFacts,
        obstacle: Option<StopReason>,
    ) -> Option<Next> {
        let Vote { ticket, ended, tally, .. } = vote;
        let wait = tally.wait();
        let mut record = self.record(ticket, report, ended);
        let stop = match (&tally.verdict, &tally.objection) {
            (_, None) => report.stop,
            (Verdict::Retry(_), _) if obstacle.is_some() => obstacle,
            (Verdict::Retry(retry), _) => {
                let attempts = self.ledger.get_or_default().opened.max(ticket.number);
                self.chain
                    .limits
                    .allow(attempts, self.started.elapsed(), wait, retry.beyond_max_wait)
                    .err()
            }
            (Verdict::Stop, _) => Some(StopReason::Vetoed),
            _ if obstacle == Some(StopReason::Silence) => obstacle,
            _ => Some(StopReason::Exhausted),
        };
        if let Some(reason) = &tally.objection {
            let decider = &self.chain.entries[tally.decider];
            record.decision = Some((decider.policy.name(), text::printable(reason)));
            record.setting = decider.setting;
        }
        if stop.is_some() || tally.objection.is_none() {
            self.ledger.get_mut_or_default().history.push(record);
            self.finish(stop);
            return None;
        }
        record.wait = Some(wait);
        let step = if let Verdict::Retry(retry) = &tally.verdict { retry.step } else { None };
        self.schedule(result, tally, record);
        Some(Next { wait, step })
    }

    fn schedule(&mut self, result: &Result<Res, E>, tally: Tally<Req>, record: Record) {
        let attempt = record.number;
        for &policy in &tally.retriers {
            let attempt = Attempt {
                call: self,
                result,
                voting: Some((attempt, &tally)),
                policy,
                route: None,
            };
            self.chain.entries[policy].policy.on_retry(&attempt);
        }
        let ledger = self.ledger.get_mut_or_default();
        ledger.history.push(record);
        ledger.waiting_since = Some(Instant::now());
        tally.count_retry(&mut ledger.counts, self.chain.entries.len());
        if let Verdict::Retry(retry) = tally.verdict
            && let Some(edit) = retry.edit
        {
            edit(&mut self.request);
        }
    }

    /// Tells the log and the observers of the retry that has been settled on, if there is one.
    pub(crate) fn announce_retry(&self, delay: Duration) {
        let ledger = self.ledger.get_or_default();
        let Some(record) = ledger.waiting_since.and(ledger.history.records().next_back()) else {
            return;
        };
        let attempt = record.number;
        let (policy, reason) = record.policy().zip(record.reason()).unwrap_or_default();
        tracing::warn!(attempt, policy, reason, ?delay, "retrying");
        self.tell(|call, target| CallEvent::RetryScheduled {
            call,
            target,
            attempt,
            policy,
            reason,
            delay,
        });
    }

    /// Records an attempt that no policy will vote on.
    pub(crate) fn abandon(&mut self, ticket: Ticket, report: &OutcomeFacts) {
        let mut record = self.record(ticket, report, Instant::now());
        record.usage =
            record.usage.or_else(|| record.facts.as_ref()?.early_usage.get().map(|usage| **usage));
        self.ledger.get_mut_or_default().history.push(record);
    }

    fn record(&mut self, ticket: Ticket, report: &OutcomeFacts, ended: Instant) -> Record {
        let Ticket { number, sent } = ticket;
        let &OutcomeFacts { outcome, usage, .. } = report;
        let duration = ended.saturating_duration_since(sent);
        let facts = self.ledger.get_mut_or_default().open_facts[number as usize % 2].take();
        Record {
            number,
            outcome,
            duration,
            usage,
            facts,
            decision: None,
            setting: None,
            wait: None,
        }
    }

    pub(crate) fn finish(&mut self, stop: Option<StopReason>) {
        self.ledger.get_mut_or_default().end_wait();
        let Ledger { history, notifier, .. } = self.ledger.get_mut_or_default();
        history.stop = stop;
        if let Some(reason) = stop {
            tracing::debug!(attempts = history.attempts(), %reason, "giving up");
        }
        let Some(notifier) = notifier.take() else { return };
        if let Some(reason) = stop {
            notifier.tell(|call, target| CallEvent::GaveUp { call, target, reason, history });
        }
        notifier.tell(|call, target| CallEvent::Finished { call, target, history });
    }
}

impl<Req, Res, E> CallFacts<Req> for RetryState<Req, Res, E> {
    fn request(&self) -> &Req {
        &self.request
    }

    fn started(&self) -> Instant {
        self.started
    }

    fn ledger(&self) -> &LazyBox<Ledger> {
        &self.ledger
    }

    fn limits(&self) -> &Limits {
        &self.chain.limits
    }

    fn max_retries(&self, policy: usize) -> Option<u32> {
        self.chain.entries[policy].policy.max_retries()
    }
}

/// Waits between attempts. Even a wait of zero yields, so that retries cannot starve other tasks.
pub(crate) async fn pause(wait: Duration) {
    if wait.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(wait).await }
}
