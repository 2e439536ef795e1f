//! Decides where a call's next attempt goes, and when. It does no I/O, and knows a target only by
//! its place in the route.
//!
//! A call stays at a target until it has lost `fallback_after` there, and then goes to the open
//! target at which it has lost least. When none is open, patience tries those whose failure was
//! not billed.

use std::time::Duration;

use tokio::time::Instant;

use super::Digest;
use crate::{
    base::{
        backoff::Backoff,
        duration::{NEVER, SECOND, after, scale},
    },
    stall::Stretch,
    wire::ErrorKind,
};

/// What the official SDKs allow: three attempts of ten minutes. The defaults start no attempt after
/// this much silence, so a call that is never answered ends within 40 minutes.
const MAX_SILENCE: Duration = Duration::from_secs(30 * 60);
/// So that rounds are never a flood, whatever the backoff.
const SHORTEST_ROUNDS: Backoff = Backoff::exponential(Duration::from_millis(50)).up_to(SECOND);
/// Patience tries a target at least this often, unless the server names a wait.
const LONGEST_ROUND: Duration = Duration::from_secs(15);

/// What the policies want at the current target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    RetryAfter(Duration),
    /// A retry that its count or the limits do not allow.
    Spent,
    /// No retry, since the failure is not transient.
    Nothing,
}

/// How long a call may go round its targets.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub(crate) limit: Duration,
    pub(crate) spent: Duration,
    /// The client's own timeout leaves this much.
    pub(crate) clients_time: Duration,
}

impl Patience {
    /// A 500 is often about one request, so it gets a fifth.
    fn left(self, after_a_500: bool) -> Duration {
        (self.limit / if after_a_500 { 5 } else { 1 }).saturating_sub(self.spent)
    }
}

/// The next attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub(crate) to: usize,
    pub(crate) wait: Duration,
    /// What becomes of the target that failed.
    left: Standing,
}

/// Where a call stands with one target.
#[derive(Clone, Copy, Debug, Default)]
struct Standing {
    state: State,
    /// Its waits, and each failed attempt's time since its last output or its start.
    lost: Duration,
    /// When the wait that it owes there ends.
    ready_at: Option<Instant>,
    failures: u32,
    /// How many of the failures were billed.
    billed: u32,
    stalls: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// It has retries left.
    #[default]
    Open,
    /// Only patience tries it again.
    Spent {
        named_its_wait: bool,
        was_a_500: bool,
    },
    Closed,
}

pub(crate) struct Schedule {
    fallback_after: Duration,
    max_retries: u32,
    /// Spaces the attempts of patience at one target.
    rounds: Backoff,
    /// The request's own target.
    home: usize,
    current: usize,
    /// By place. It grows as targets fail, so a healthy call allocates nothing.
    standings: Vec<Standing>,
    last: Digest,
    silence: Duration,
    overflowed_at_home: bool,
    is_patient: bool,
}

impl Schedule {
    pub(crate) fn new(fallback_after: Duration, max_retries: u32, backoff: Backoff) -> Self {
        Self {
            fallback_after,
            max_retries,
            rounds: backoff.at_most(LONGEST_ROUND),
            home: 0,
            current: 0,
            standings: Vec::new(),
            last: Digest::default(),
            silence: Duration::ZERO,
            overflowed_at_home: false,
            is_patient: false,
        }
    }

    pub(crate) fn start_at(&mut self, home: usize) {
        self.home = home;
        self.current = home;
    }

    pub(crate) fn current(&self) -> usize {
        self.current
    }

    pub(crate) fn is_at_home(&self) -> bool {
        self.current == self.home
    }

    /// Whether `place` is the request's own target or one that was tried.
    pub(crate) fn has_been_at(&self, place: usize) -> bool {
        place == self.home || self.has_failed_at(place)
    }

    pub(crate) fn has_failed_at(&self, place: usize) -> bool {
        self.at(place).failures > 0
    }

    /// Whether the call would have ended by now, had it no fallbacks.
    pub(crate) fn is_done_with_home(&self) -> bool {
        self.at(self.home).state == State::Closed
    }

    /// Whether `Health` or a hedge may choose `place`.
    pub(crate) fn is_open(&self, place: usize) -> bool {
        match self.at(place).state {
            State::Open => true,
            State::Spent { .. } => self.is_patient,
            State::Closed => false,
        }
    }

    /// Whether patience has made an attempt, and has no time for another.
    pub(crate) fn has_spent(&self, patience: Patience) -> bool {
        self.is_patient && patience.left(self.last.is_a_500).is_zero()
    }

    pub(crate) fn ready_at(&self, place: usize) -> Option<Instant> {
        self.at(place).ready_at
    }

    /// Doubles the limits on time for each stall at the current target, up to four times their value, so
    /// that a slow request is not killed the same way twice. That never takes a call past its bound on
    /// silence, unless a policy of the user's already has.
    pub(crate) fn stretch(&self) -> Stretch {
        let left = self.silence_left();
        let up_to = if left.is_zero() { u32::MAX } else { left.as_secs_f64().ceil() as u32 };
        Stretch { factor: 1 << self.at(self.current).stalls.min(2), up_to }
    }

    pub(crate) fn forget_stalls(&mut self) {
        self.at_mut(self.current).stalls = 0;
    }

    /// The defaults start no attempt once this is zero.
    pub(crate) fn silence_left(&self) -> Duration {
        MAX_SILENCE.saturating_sub(self.silence)
    }

    /// Takes note of an attempt at the current target, before the policies vote on it.
    pub(crate) fn note(&mut self, digest: Digest) {
        if digest.was_silent {
            self.silence = self.silence.saturating_add(digest.lost);
        }
        self.overflowed_at_home |=
            digest.kind == Some(ErrorKind::ContextOverflow) && self.is_at_home();
        self.last = digest;
    }

    /// The move to one of `places`, if one is due. `may_go` is asked only about the best of them.
    pub(crate) fn leave(
        &self,
        wanted: Wanted,
        now: Instant,
        places: impl Iterator<Item = usize>,
        may_go: impl Fn(usize) -> bool,
    ) -> Option<Step> {
        let left = self.after(wanted, now);
        let must_leave = match wanted {
            Wanted::RetryAfter(_) => self.last.blames_the_target,
            Wanted::Spent => true,
            // A final error at the request's own target goes to the caller. One at a fallback never
            // does.
            Wanted::Nothing => self.last.blames_the_target || !self.is_at_home(),
        };
        // The first fallback is always tried, even if one long stall used up all the silence that
        // is allowed.
        let has_moved =
            (0..self.standings.len()).any(|p| p != self.current && self.has_failed_at(p));
        if !must_leave && left.lost <= self.fallback_after
            || self.silence_left().is_zero() && has_moved
        {
            return None;
        }
        let mut open: Vec<_> = places
            .filter(|place| *place != self.current && self.at(*place).state == State::Open)
            .filter(|place| must_leave || self.at(*place).lost < left.lost)
            .collect();
        // Going back to a target comes after every one that has not been tried.
        open.sort_by_key(|&place| match self.fallback_after {
            NEVER => (self.has_failed_at(place), Duration::ZERO),
            _ => (self.has_failed_at(place), self.at(place).lost),
        });
        let to = open.into_iter().find(|place| may_go(*place))?;
        Some(Step { to, wait: self.at(to).wait(now), left })
    }

    /// Picks the next attempt for a call that has only its `patience` left: the target that is ready
    /// first, of those whose failure was not billed.
    pub(crate) fn wait_out(
        &self,
        patience: Patience,
        now: Instant,
        may_go: impl Fn(usize) -> bool,
    ) -> Option<Step> {
        if self.overflowed_at_home || self.silence_left().is_zero() {
            return None;
        }
        let left = self.after(Wanted::Spent, now);
        let waits = (0..self.standings.len().max(self.current + 1)).filter_map(|place| {
            let target = if place == self.current { left } else { self.at(place) };
            let State::Spent { named_its_wait, was_a_500 } = target.state else { return None };
            let (wait, time) =
                (target.wait(now), patience.left(was_a_500).min(patience.clients_time));
            (!time.is_zero() && (wait < time || !named_its_wait)).then_some((wait.min(time), place))
        });
        let mut waits: Vec<_> = waits.collect();
        waits.sort_unstable();
        let (wait, to) = waits.into_iter().find(|(_, to)| *to == self.current || may_go(*to))?;
        Some(Step { to, wait, left })
    }

    /// Records a retry after `wait`, at the current target unless a `step` was chosen. Returns where
    /// it goes.
    pub(crate) fn retry(&mut self, step: Option<Step>, wait: Duration, now: Instant) -> usize {
        let Some(step) = step else {
            *self.at_mut(self.current) = self.after(Wanted::RetryAfter(wait), now);
            return self.current;
        };
        *self.at_mut(self.current) = step.left;
        self.is_patient |= self.at(step.to).state != State::Open;
        self.at_mut(step.to).ready_at = Some(after(now, wait));
        step.to
    }

    pub(crate) fn arrive(&mut self, place: usize) {
        self.current = place;
    }

    /// The state that the current target would be left in, if the call moved now.
    fn after(&self, wanted: Wanted, now: Instant) -> Standing {
        let mut here = self.at(self.current);
        here.lost = here.lost.saturating_add(self.last.lost);
        here.failures = here.failures.saturating_add(1);
        here.stalls = here.stalls.saturating_add(self.last.stalled.into());
        here.billed = here.billed.saturating_add((!self.last.is_free).into());
        // Refusals during an outage must not use up the retries for a billed failure that follows
        // it.
        let is_owed_a_retry = self.last.is_transient
            && here.billed < here.failures
            && here.billed <= self.max_retries;
        if let Wanted::RetryAfter(wait) = wanted {
            here.lost = here.lost.saturating_add(wait);
            return Standing { state: State::Open, ready_at: Some(after(now, wait)), ..here };
        } else if !self.last.is_free && !is_owed_a_retry {
            return Standing { state: State::Closed, ..here };
        }
        // Callers who were told the same must not all come back together.
        let named = self.last.named_wait.map(|wait| scale(wait, 1.0 + fastrand::f64() / 5.0));
        let earlier = here.failures.saturating_sub(1);
        let own = self.rounds.delay(earlier).max(SHORTEST_ROUNDS.delay(earlier));
        Standing {
            state: State::Spent {
                named_its_wait: named > Some(own),
                was_a_500: self.last.is_a_500,
            },
            ready_at: Some(after(now, own.max(named.unwrap_or_default()))),
            ..here
        }
    }

    fn at(&self, place: usize) -> Standing {
        self.standings.get(place).copied().unwrap_or_default()
    }

    fn at_mut(&mut self, place: usize) -> &mut Standing {
        self.standings.resize(self.standings.len().max(place + 1), Standing::default());
        &mut self.standings[place]
    }
}

impl Standing {
    fn wait(&self, now: Instant) -> Duration {
        self.ready_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now))
    }
}

#[cfg(test)]
mod tests;
