//! The circuit breaker of an endpoint, or of one key there. The time for which it is open is what
//! the public API calls a hold.
//!
//! While it is open, calls fail over to other targets, but one that has no other is not delayed.
//! Then it is half-open: one real call goes through as a probe, and each success lets two more start.

use std::time::Duration;

use tokio::time::Instant;

use super::outage::Run;

/// Successes after which a half-open breaker closes.
const SUCCESSES_TO_CLOSE: u32 = 8;
/// With fewer successes than this, one failure trips a half-open breaker again.
const ON_TRIAL: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum HoldCause {
    /// Holds the endpoint and model. The other causes hold only one key there.
    Failing,
    Limited,
    Spent,
}

impl HoldCause {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Failing => "the target is failing",
            Self::Limited => "the key is rate limited",
            Self::Spent => "the key is spent or refused",
        }
    }
}

#[derive(Default)]
pub(super) struct CircuitBreaker {
    /// Rises when it trips or is reset. The outcome of an attempt from an earlier epoch is ignored.
    pub(super) epoch: u32,
    /// Trips since the target was last healthy. Each doubles the next hold, up to `max_backoff`.
    pub(super) level: u32,
    held: Option<Period>,
}

struct Period {
    cause: HoldCause,
    until: Instant,
    /// Another replica's hold lapses at this time, unless it is heard of again.
    lapses: Option<Instant>,
    /// Attempts that may start.
    places: u32,
    last_start: Instant,
    successes: u32,
}

/// The latest outcomes at an endpoint.
#[derive(Default)]
pub(super) struct Outcomes {
    /// A bit for each of the last 20, set for a failure.
    failures: u32,
    count: u32,
    run: Run,
    /// The call of the latest outcome, if that was a stall.
    stalled_call: Option<u64>,
}

impl Outcomes {
    /// Returns whether the breaker should trip, as it also does when two calls stall in a row.
    pub(super) fn add_stall(&mut self, call: u64) -> bool {
        let follows_another = self.stalled_call.is_some_and(|earlier| earlier != call);
        let fails_often = self.add(Some(call));
        self.stalled_call = Some(call);
        follows_another || fails_often
    }

    /// Returns whether the breaker should trip: after 5 failures in a row from at least 2 calls, or
    /// when most of the last 10 to 20 attempts failed.
    pub(super) fn add(&mut self, failed_call: Option<u64>) -> bool {
        self.stalled_call = None;
        self.failures = (self.failures << 1 | u32::from(failed_call.is_some())) % (1 << 20);
        self.count = (self.count + 1).min(20);
        match failed_call {
            Some(call) => self.run.add(call),
            None => self.run = Run::default(),
        }
        let most_fail = self.count >= 10 && self.failures.count_ones() * 2 > self.count;
        if self.run.length >= 5 { self.run.has_several_calls } else { most_fail }
    }
}

impl CircuitBreaker {
    /// Its cause and its end, until the breaker has closed.
    pub(super) fn state(&self) -> Option<(HoldCause, Instant)> {
        self.held.as_ref().map(|held| (held.cause, held.until))
    }

    /// Whether it is open, or half-open with too few successes to survive a failure.
    pub(super) fn is_on_trial(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.successes < ON_TRIAL)
    }

    pub(super) fn trip(&mut self, cause: HoldCause, now: Instant, until: Instant) {
        self.epoch = self.epoch.wrapping_add(1);
        self.level = self.level.saturating_add(1);
        self.held =
            Some(Period { cause, until, lapses: None, places: 1, last_start: now, successes: 0 });
    }

    /// Takes on another replica's hold, if it goes beyond this one. Returns whether it is new.
    #[cfg(feature = "redis")]
    pub(super) fn learn(&mut self, cause: HoldCause, now: Instant, until: Instant) -> bool {
        let own = self.held.as_ref().filter(|held| held.lapses.is_none());
        if until <= own.map_or(now, |held| held.until.max(now)) {
            return false;
        }
        let is_new = own.is_some() || !self.is_open(now);
        if is_new {
            self.trip(cause, now, until);
        }
        if let Some(held) = &mut self.held {
            held.until = until;
            held.lapses = Some(now + Duration::from_secs(3));
        }
        is_new
    }

    /// Closes the breaker, and returns why it had tripped.
    pub(super) fn lift(&mut self) -> Option<HoldCause> {
        self.epoch = self.epoch.wrapping_add(1);
        self.level = 0;
        self.held.take().map(|held| held.cause)
    }

    pub(super) fn is_open(&self, now: Instant) -> bool {
        self.held.as_ref().is_some_and(|held| now < held.until)
    }

    /// Why calls should stay away, and until when. If a probe is silent for `timeout`, another may
    /// start.
    pub(super) fn blocks_until(
        &mut self,
        now: Instant,
        timeout: Duration,
    ) -> Option<(HoldCause, Instant)> {
        let held = self.held.as_mut()?;
        let end = held.lapses.map_or(held.until, |lapses| lapses.min(held.until));
        if now < end {
            return Some((held.cause, end));
        }
        held.until = end;
        // A refusal comes quickly, so a rate limit counts as over if its probe is not soon refused.
        let is_limit = held.cause == HoldCause::Limited;
        let freed = held.last_start + if is_limit { Duration::from_millis(250) } else { timeout };
        match held.places {
            0 if now < freed => return Some((held.cause, freed)),
            0 if is_limit => self.held = None,
            0 => held.places = 1,
            _ => {}
        }
        None
    }

    /// Returns whether the attempt is the probe.
    pub(super) fn start(&mut self, now: Instant) -> bool {
        let has_place = |held: &&mut Period| now >= held.until && held.places > 0;
        let Some(held) = self.held.as_mut().filter(has_place) else { return false };
        held.places -= 1;
        held.last_start = now;
        held.successes == 0
    }

    /// For an attempt that ended without showing anything about the target.
    pub(super) fn give_back(&mut self) {
        if let Some(held) = &mut self.held {
            held.places = (held.places + 1).min(held.successes + 1);
        }
    }

    /// Returns the cause of a hold that this cuts short.
    pub(super) fn succeed(&mut self, now: Instant) -> Option<HoldCause> {
        let held = self.held.as_mut()?;
        let cut_short = (now < held.until).then_some(held.cause);
        held.until = held.until.min(now);
        held.places += 2;
        held.successes += 1;
        if held.successes >= SUCCESSES_TO_CLOSE || held.cause == HoldCause::Limited {
            self.held = None;
        }
        cut_short
    }
}
