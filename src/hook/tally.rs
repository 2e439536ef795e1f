//! The votes on one outcome, and the rules by which they combine.

use std::{borrow::Cow, time::Duration};

use super::Verdict;
use crate::base::history::StopReason;

/// How many of the retries so far a policy asked for, and for how many it set the shortest wait.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(super) retries: u32,
    pub(super) floors: u32,
}

/// Policies are known here by their place in the chain.
pub(crate) struct Tally<Req> {
    /// Never `NotBefore`.
    pub(crate) verdict: Verdict<Req>,
    /// The policy that cast `verdict`.
    pub(crate) decider: usize,
    /// Why a retry was wanted. It holds even if that retry was spent or stopped.
    pub(crate) objection: Option<Cow<'static, str>>,
    /// The outermost policy that objected.
    pub(crate) objector: usize,
    /// The policies that voted `Retry`.
    pub(crate) retriers: Vec<usize>,
    /// The policies that voted `NotBefore`, with their waits.
    floors: Vec<(usize, Duration)>,
    /// The delay that a `Retry` without one takes over.
    inherited: Duration,
    /// Each retry so far counts as half, towards the policies' limits and their backoff.
    pub(crate) retries_count_half: bool,
}

impl<Req> Tally<Req> {
    pub(super) fn new() -> Self {
        Self {
            verdict: Verdict::Pass,
            decider: 0,
            objection: None,
            objector: 0,
            retriers: Vec::new(),
            floors: Vec::new(),
            inherited: Duration::ZERO,
            retries_count_half: false,
        }
    }

    pub(super) fn counted(&self, retries: u32) -> u32 {
        if self.retries_count_half { retries / 2 } else { retries }
    }

    pub(super) fn cast(&mut self, policy: usize, verdict: Verdict<Req>) {
        match &verdict {
            Verdict::Pass => return,
            Verdict::NotBefore(floor) => return self.floors.push((policy, *floor)),
            Verdict::Stop => self.inherited = Duration::ZERO,
            Verdict::Exhausted(reason) => {
                self.objection.get_or_insert_with(|| reason.clone());
                self.objector = policy;
                if !matches!(self.verdict, Verdict::Pass) {
                    return;
                }
            }
            Verdict::Retry(retry) => {
                self.objection = Some(retry.reason.clone());
                self.objector = policy;
                self.inherited = retry.delay().unwrap_or(self.inherited);
                self.retriers.push(policy);
            }
        }
        self.verdict = verdict;
        self.decider = policy;
    }

    /// The wait before the retry that won the vote, or why none did.
    pub(crate) fn retry(&self) -> Result<Duration, StopReason> {
        match (&self.verdict, &self.objection) {
            (Verdict::Retry(_), _) => Ok(self.wait()),
            (_, None) => Err(StopReason::NotRetryable),
            (Verdict::Stop, _) => Err(StopReason::Vetoed),
            _ => Err(StopReason::Exhausted),
        }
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
        if matches!(&self.verdict, Verdict::Retry(retry) if retry.fresh) {
            counts.truncate(self.decider + 1);
        }
    }

    pub(super) fn wait(&self) -> Duration {
        let (delay, last_counted) = match &self.verdict {
            Verdict::Retry(retry) if retry.fresh => {
                (retry.delay().unwrap_or_default(), self.decider)
            }
            _ => (self.inherited, usize::MAX),
        };
        let floors = self.floors.iter().filter(|(policy, _)| *policy <= last_counted);
        floors.fold(delay, |wait, (_, floor)| wait.max(*floor))
    }
}
