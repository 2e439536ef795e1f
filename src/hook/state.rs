use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use http::Extensions;
use tokio::time::Instant;

use super::{
    Attempt, Chain, Count, Decision, Tally, Verdict,
    attempt::CallFacts,
    ledger::{LazyBox, Ledger},
    limits::Limits,
    observe::Notifier,
    tell,
};
use crate::base::{
    BoxError,
    duration::NEVER,
    history::{History, Record, StopReason},
    text,
};

/// The votes, counts and history of one call. Whoever drives it does the sending and the waiting.
pub(crate) struct RetryState<Req, Res, E> {
    pub(crate) chain: Arc<Chain<Req, Res, E>>,
    pub(crate) request: Req,
    pub(crate) started: Instant,
    ledger: LazyBox<Ledger>,
}

/// An attempt that has been sent.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) number: u32,
    pub(crate) sent: Instant,
}

/// The vote on one outcome.
pub(crate) struct Vote<Req> {
    /// The attempt's entry in the history.
    pub(crate) record: Record,
    pub(crate) tally: Tally<Req>,
    /// The policies at this place and after it have been asked.
    pub(super) asked: usize,
    /// The decision of the policy at `asked`, until it is added to the tally.
    pub(super) uncounted: Option<Decision<Req>>,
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

    /// Tells observers that the call has begun, and of its target and its extensions.
    pub(crate) fn introduce(&mut self, subject: impl FnOnce(&Req) -> (String, Extensions)) {
        let Some(observers) = self.chain.observers.clone() else { return };
        static CALLS: AtomicU64 = AtomicU64::new(1);
        let (target, extensions) = subject(&self.request);
        let call = CALLS.fetch_add(1, Relaxed);
        self.ledger.get_mut_or_default().notifier = Some(Notifier {
            observers,
            call,
            target: target.into(),
            extensions: extensions.into(),
        });
        tell!(self.notifier(), Began {});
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

    pub(crate) fn history(&self) -> &History {
        &self.ledger.get_or_default().history
    }

    /// The policies' counts, by their place in the chain.
    pub(crate) fn counts_mut(&mut self) -> &mut Vec<Count> {
        &mut self.ledger.get_mut_or_default().counts
    }

    pub(crate) fn open(&mut self, may_act: bool) -> Ticket {
        let ledger = self.ledger.get_mut_or_default();
        ledger.end_wait();
        ledger.opened = ledger.opened.max(ledger.history.attempts()).saturating_add(1);
        let attempt = ledger.opened;
        tell!(self.notifier(), AttemptStarted { attempt, may_act });
        Ticket { number: attempt, sent: Instant::now() }
    }

    /// Asks the policies about a first attempt, with no tally while they all pass.
    #[inline]
    pub(super) fn first_vote(&self, result: &Result<Res, E>) -> Option<(usize, Decision<Req>)> {
        for (policy, entry) in self.chain.entries.iter().enumerate().rev() {
            let attempt = Attempt { call: self, result, voting: None, policy };
            let decision = entry.policy.decide(&attempt);
            if !matches!(decision, Decision::Now(Verdict::Pass)) {
                return Some((policy, decision));
            }
            // `Pass` owns nothing, so this leaks nothing. Dropping it adds a tenth to a healthy call.
            std::mem::forget(decision);
        }
        None
    }

    pub(crate) fn vote_on(&self, record: Record) -> Vote<Req> {
        Vote { record, tally: Tally::new(), asked: self.chain.entries.len(), uncounted: None }
    }

    /// Asks each policy that has not voted yet, and then writes the decision into the record.
    pub(crate) fn poll_vote(
        &mut self,
        cx: &mut Context<'_>,
        vote: &mut Vote<Req>,
        result: &Result<Res, E>,
    ) -> Poll<()> {
        loop {
            if let Some(Decision::Later(future)) = &mut vote.uncounted {
                vote.uncounted = Some(Decision::Now(ready!(future.as_mut().poll(cx))));
            }
            if let Some(Decision::Now(verdict)) = vote.uncounted.take() {
                vote.tally.cast(vote.asked, self.within_count(vote, verdict));
            }
            let Some(policy) = vote.asked.checked_sub(1) else { break };
            let voting = Some((vote.record.number, &vote.tally));
            let attempt = Attempt { call: self, result, voting, policy };
            vote.uncounted = Some(self.chain.entries[policy].policy.decide(&attempt));
            vote.asked = policy;
        }
        if let Some(reason) = &vote.tally.objection {
            let decider = &self.chain.entries[vote.tally.decider];
            vote.record.decision = Some((decider.policy.name(), text::printable(reason)));
            vote.record.setting = decider.setting;
        }
        Poll::Ready(())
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

    /// Asks the limits for one more attempt after `wait`. The budget comes last, so that only a retry
    /// that happens is paid for. `beyond_max_wait` is for a retry that has a time limit of its own.
    pub(crate) fn allow(&self, wait: Duration, beyond_max_wait: bool) -> Result<(), StopReason> {
        let attempts = self.ledger.get_or_default().opened.max(1);
        let next_start = self.started.elapsed().saturating_add(wait);
        let limits = &self.chain.limits;
        if limits.max_attempts.is_some_and(|max| attempts >= max) {
            Err(StopReason::MaxAttempts)
        } else if wait > limits.max_wait && !beyond_max_wait {
            Err(StopReason::MaxWait)
        } else if next_start > limits.retry_for {
            Err(StopReason::RetryFor)
        } else if limits.call_timeout != NEVER && next_start >= limits.call_timeout {
            Err(StopReason::CallTimeout)
        } else if limits.budget.as_ref().is_some_and(|budget| !budget.withdraw()) {
            Err(StopReason::Budget)
        } else {
            Ok(())
        }
    }

    /// Settles on a retry after `wait`: the policies count it, and the winner edits the request. If
    /// that fails, the call has finished.
    pub(crate) fn retry(
        &mut self,
        vote: Vote<Req>,
        result: &Result<Res, E>,
        wait: Duration,
    ) -> Result<(), BoxError> {
        let Vote { mut record, mut tally, .. } = vote;
        for &policy in &tally.retriers {
            let voting = Some((record.number, &tally));
            let attempt = Attempt { call: self, result, voting, policy };
            self.chain.entries[policy].policy.on_retry(&attempt);
        }
        if let Verdict::Retry(retry) = &mut tally.verdict
            && let Some(Err(error)) = retry.edit.take().map(|edit| edit(&mut self.request))
        {
            record
                .decision
                .iter_mut()
                .for_each(|(_, why)| *why = text::printable(&error.to_string()));
            self.record(record);
            self.finish(Some(StopReason::EditFailed));
            return Err(error);
        }
        let ledger = self.ledger.get_mut_or_default();
        ledger.history.push(Record { wait: Some(wait), ..record });
        ledger.waiting_since = Some(Instant::now());
        tally.count_retry(&mut ledger.counts, self.chain.entries.len());
        Ok(())
    }

    /// Tells the log and the observers of the retry that has been settled on, if there is one.
    pub(crate) fn announce_retry(&self, delay: Duration) {
        let ledger = self.ledger.get_or_default();
        let Some(record) = ledger.waiting_since.and(ledger.history.records().next_back()) else {
            return;
        };
        let &Record { number: attempt, outcome, .. } = record;
        let (policy, reason) = record.policy().zip(record.reason()).unwrap_or_default();
        let request_id = record.request_id();
        tracing::warn!(attempt, policy, reason, ?delay, request_id, "retrying");
        tell!(self.notifier(), RetryScheduled { attempt, outcome, policy, reason, delay });
    }

    /// Adds an attempt that is not retried to the history.
    pub(crate) fn record(&mut self, record: Record) {
        self.ledger.get_mut_or_default().history.push(record);
    }

    pub(crate) fn finish(&mut self, stop: Option<StopReason>) {
        self.ledger.get_mut_or_default().end_wait();
        let Ledger { history, notifier, .. } = self.ledger.get_mut_or_default();
        history.stop = stop;
        let notifier = notifier.take();
        if let Some(reason) = stop {
            tracing::debug!(attempts = history.attempts(), %reason, "giving up");
            tell!(&notifier, GaveUp { reason, history });
        }
        tell!(notifier, Finished { history });
    }
}

impl Ticket {
    /// The entry in the history of an attempt that has just ended.
    pub(crate) fn ended(self, outcome: &'static str) -> Record {
        Record {
            number: self.number,
            outcome,
            duration: self.sent.elapsed(),
            usage: None,
            facts: None,
            decision: None,
            setting: None,
            wait: None,
        }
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
