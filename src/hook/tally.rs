use std::{borrow::Cow, time::Duration};

use super::Verdict;
use crate::base::count::Count;

/// The votes on one outcome, and the rules by which they combine.
pub(super) struct Tally<Req> {
    /// Never `NotBefore`.
    pub(super) verdict: Verdict<Req>,
    /// The policy that cast `verdict`.
    pub(super) decider: usize,
    /// The latest reason given for wanting a retry. It survives a `Stop`.
    pub(super) objection: Option<Cow<'static, str>>,
    /// The policy and reason of the verdict that a move to another target replaced.
    pub(super) before_the_step: Option<(usize, Cow<'static, str>)>,
    /// The policies that voted `Retry`.
    pub(super) retriers: Vec<usize>,
    /// The policies that voted `NotBefore`, with their waits.
    floors: Vec<(usize, Duration)>,
    /// The delay that a `Retry` without one takes over.
    inherited: Duration,
    pub(super) by_halves: bool,
}

impl<Req> Tally<Req> {
    pub(super) fn new() -> Self {
        Self {
            verdict: Verdict::Pass,
            decider: 0,
            objection: None,
            before_the_step: None,
            retriers: Vec::new(),
            floors: Vec::new(),
            inherited: Duration::ZERO,
            by_halves: false,
        }
    }

    /// `retries`, or half of that if this vote counts by halves.
    pub(super) fn counted(&self, retries: u32) -> u32 {
        if self.by_halves { retries / 2 } else { retries }
    }

    pub(super) fn cast(&mut self, policy: usize, verdict: Verdict<Req>) {
        match &verdict {
            Verdict::Pass => return,
            Verdict::NotBefore(floor) => return self.floors.push((policy, *floor)),
            Verdict::Exhausted(_) if !matches!(self.verdict, Verdict::Pass) => return,
            Verdict::Exhausted(reason) => self.objection = Some(reason.clone()),
            Verdict::Stop => self.inherited = Duration::ZERO,
            Verdict::Retry(retry) => {
                let replaced = self.objection.replace(retry.reason.clone());
                if retry.step.is_some() && self.before_the_step.is_none() {
                    self.before_the_step = replaced.map(|reason| (self.decider, reason));
                }
                self.inherited = retry.delay.unwrap_or(self.inherited);
                self.retriers.push(policy);
            }
        }
        self.verdict = verdict;
        self.decider = policy;
    }

    /// Counts a retry that is going to happen.
    pub(super) fn count_retry(&self, counts: &mut Vec<Count>, policies: usize) {
        counts.resize(policies, Count::default());
        for &policy in &self.retriers {
            counts[policy].retries = counts[policy].retries.saturating_add(1);
        }
        for &(policy, _) in &self.floors {
            counts[policy].floors = counts[policy].floors.saturating_add(1);
        }
        if matches!(&self.verdict, Verdict::Retry(retry) if retry.fresh && retry.step.is_none()) {
            counts.truncate(self.decider + 1);
        }
    }

    pub(super) fn wait(&self) -> Duration {
        let (delay, last_counted) = match &self.verdict {
            Verdict::Retry(retry) if retry.fresh => (retry.delay.unwrap_or_default(), self.decider),
            _ => (self.inherited, usize::MAX),
        };
        let floors = self.floors.iter().filter(|(policy, _)| *policy <= last_counted);
        floors.fold(delay, |wait, (_, floor)| wait.max(*floor))
    }
}
