//! An adaptive rate limit, which the public API calls a pace. It finds the rate that a key is
//! allowed, and spaces attempts by it, oldest call first.
//!
//! Limiting begins when two in three recent attempts get a 429, and the rate is cut when one in four
//! still are. It grows with each accepted attempt. It ends when no call needs it, or when cuts do not help.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::queue::GRACE;

const SECOND: Duration = Duration::from_secs(1);
const REMEMBERED: Duration = Duration::from_secs(10);
/// After this many accepted attempts in a row, the limit seems to be far off.
const CLEAR: u32 = 20;
/// After this many cuts in a row that did not help, the refusals are not about the rate.
const FUTILE: u32 = 2;
const SLOWEST: f64 = 1.0 / 60.0;
const FASTEST: f64 = 1e6;

/// Keeps attempts an interval apart.
#[derive(Default)]
pub(super) struct Spacing(Option<Instant>);

impl Spacing {
    pub(super) fn next(&self, now: Instant) -> Option<Instant> {
        self.0.filter(|next| now < *next)
    }

    pub(super) fn start(&mut self, now: Instant, interval: Duration) {
        // A call that is woken a little late must not slow a high rate.
        let due = self.0.filter(|due| *due <= now && now - *due <= GRACE);
        self.0 = Some(due.unwrap_or(now) + interval);
    }
}

#[derive(Default)]
pub(super) struct RateLimiter {
    state: State,
    /// Accepted attempts, a second at a time.
    accepted: VecDeque<(Instant, u32)>,
    latest: Latest,
    /// All refusals so far. It wraps.
    pub(super) refused: u32,
}

#[derive(Default)]
enum State {
    #[default]
    Unlimited,
    Limited(Limit),
    /// Limiting did not help, so refusals do not count before this time.
    Suspended(Instant),
}

/// The outcomes of the latest 16 attempts since the rate was set.
#[derive(Clone, Copy, Default)]
struct Latest {
    /// A bit for each, which is 1 for a refusal.
    refusals: u16,
    count: u32,
}

impl Latest {
    fn push(&mut self, was_refused: bool) {
        self.refusals = self.refusals << 1 | u16::from(was_refused);
        self.count = (self.count + 1).min(16);
    }
}

/// The older attempts that are neither accepted nor refused. They count as accepted.
pub(super) struct Undecided {
    pub(super) count: u32,
    /// [`RateLimiter::refused`] when the first of them began.
    pub(super) refused_before: u32,
}

struct Limit {
    /// Attempts a second.
    rate: f64,
    spacing: Spacing,
    /// When the rate was set. Attempts that began earlier are ignored.
    since: Instant,
    /// When a call last had to wait for it.
    wanted: Instant,
    /// An attempt has been accepted at this rate.
    tested: bool,
    accepted_in_a_row: u32,
    /// The rate before it grew.
    first_rate: f64,
    futile_cuts: u32,
}

impl RateLimiter {
    pub(super) fn rate(&self) -> Option<f64> {
        let State::Limited(limit) = &self.state else { return None };
        Some(limit.rate)
    }

    /// When the next attempt may start, if not now. Limiting ends once no call has needed it lately.
    pub(super) fn next(&mut self, now: Instant, calls_wait: bool) -> Option<Instant> {
        let State::Limited(limit) = &mut self.state else { return None };
        let next = limit.spacing.next(now);
        if next.is_some() || calls_wait {
            limit.wanted = limit.wanted.max(now);
        } else if now > limit.wanted + SECOND.mul_f64((4.0 / limit.rate).max(5.0)) {
            self.state = State::Unlimited;
        }
        next
    }

    pub(super) fn start(&mut self, now: Instant) {
        if let State::Limited(limit) = &mut self.state
            && limit.spacing.next(now).is_none()
        {
            limit.spacing.start(now, SECOND.div_f64(limit.rate));
        }
    }

    pub(super) fn accept(&mut self, began: Instant, now: Instant, calls_wait: bool) {
        self.accepted.retain(|(since, _)| now - *since < REMEMBERED);
        match self.accepted.back_mut() {
            Some((since, count)) if began - *since < SECOND => *count = count.saturating_add(1),
            _ => self.accepted.push_back((began, 1)),
        }
        self.latest.push(false);
        let State::Limited(limit) = &mut self.state else { return };
        if began >= limit.since && (calls_wait || now < limit.wanted + SECOND) {
            if !limit.tested {
                limit.tested = true;
                self.latest = Latest { refusals: 0, count: 1 };
            }
            limit.accepted_in_a_row = CLEAR.min(limit.accepted_in_a_row + 1);
            let growth = if limit.accepted_in_a_row == CLEAR { 1.15 } else { 1.015 };
            limit.rate = (limit.rate * growth).min(FASTEST);
        }
    }

    /// If this sets the rate, no attempt starts for the length of the server's `hint`.
    pub(super) fn refuse(
        &mut self,
        began: Instant,
        older: Undecided,
        hint: Duration,
        now: Instant,
    ) {
        self.refused = self.refused.wrapping_add(1);
        match &mut self.state {
            State::Suspended(until) if now < *until => return,
            State::Limited(limit) if began < limit.since => return,
            State::Limited(limit) if limit.tested => limit.accepted_in_a_row = 0,
            _ => {}
        }
        self.latest.push(true);
        let refused = self.latest.refusals.count_ones();
        // At a high rate, the latest 16 outcomes hold only some of the refusals since the older
        // attempts began.
        let beside = self.refused.wrapping_sub(older.refused_before).max(refused);
        let seen = self.latest.count + older.count.saturating_mul(refused) / beside;
        let enough = match self.state {
            State::Limited(_) => seen.div_ceil(4).max(3),
            // Under a real rate limit, retries push refusals to two in three. Random refusals stay
            // below that.
            _ => (seen * 2).div_ceil(3).max(6),
        };
        if refused < enough {
            return;
        }
        let (accepted, recent) = self.recent(older.count, now);
        self.state = match &self.state {
            State::Limited(limit) => limit.cut(self.latest, seen, recent, hint, now),
            // With too few accepted attempts to go by, the rate starts low and grows fast.
            _ => State::Limited(Limit {
                accepted_in_a_row: if accepted < 3 { CLEAR } else { 0 },
                ..Limit::new((0.9 * recent).max(2.0), hint, now)
            }),
        };
        self.latest = Latest::default();
    }

    /// How many attempts were accepted lately, and how many that is a second.
    fn recent(&mut self, undecided: u32, now: Instant) -> (u32, f64) {
        self.accepted.retain(|(since, _)| now - *since < REMEMBERED);
        let span = self.accepted.front().map_or(SECOND, |(since, _)| (now - *since).max(SECOND));
        let count = self.accepted.iter().fold(undecided, |sum, (_, n)| sum.saturating_add(*n));
        (count, f64::from(count) / span.as_secs_f64())
    }
}

impl Limit {
    fn new(rate: f64, hint: Duration, now: Instant) -> Self {
        let rate = rate.clamp(SLOWEST, FASTEST);
        Self {
            rate,
            spacing: Spacing(Some(now + hint)),
            since: now,
            wanted: now + hint,
            tested: false,
            accepted_in_a_row: 0,
            first_rate: rate,
            futile_cuts: 0,
        }
    }

    /// The state after too many of `seen` attempts were refused. `recent` is the accepted rate.
    fn cut(&self, latest: Latest, seen: u32, recent: f64, hint: Duration, now: Instant) -> State {
        if !self.tested {
            // Nothing was accepted at all, so it is not the rate that the server refuses.
            let Self { accepted_in_a_row, futile_cuts, .. } = *self;
            return State::Limited(Self {
                accepted_in_a_row,
                futile_cuts,
                ..Self::new(self.rate, hint, now)
            });
        }
        let refused = latest.refusals.count_ones();
        // After a cut, a real limit lets the rate grow back, unless it refuses nearly all.
        let futile_cuts = match self.rate < 1.25 * self.first_rate {
            true => self.futile_cuts + u32::from(4 * refused <= 3 * seen),
            false => 0,
        };
        if futile_cuts == FUTILE {
            return State::Suspended(now + REMEMBERED);
        }
        // If it accepted everything and then nothing, the provider is flapping, and a smaller cut
        // is enough.
        let rate = match latest.refusals.trailing_ones() == refused && seen >= refused + 2 {
            true => (3.0 * recent).clamp(self.rate / 2.0, self.rate),
            false => 0.8 * recent.clamp(self.rate / 2.0, self.rate),
        };
        State::Limited(Self { futile_cuts, ..Self::new(rate, hint, now) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rate after a script of one step each 100 ms: `+` is accepted, `-` refused, `.` an idle second.
    fn rate_after(script: &str) -> Option<f64> {
        let mut limiter = RateLimiter::default();
        let mut now = Instant::now();
        for step in script.chars().filter(|step| *step != ' ') {
            now += if step == '.' { SECOND } else { SECOND / 10 };
            limiter.next(now, step != '.');
            let none_older = Undecided { count: 0, refused_before: limiter.refused };
            match step {
                '+' => limiter.accept(now, now, true),
                '-' => limiter.refuse(now, none_older, Duration::ZERO, now),
                _ => {}
            }
        }
        limiter.rate().map(|rate| (rate * 100.0).round() / 100.0)
    }

    #[test]
    fn refusals_set_the_rate_and_acceptances_raise_it() {
        for (claim, script, rate) in [
            ("five refusals are too few", "-----", None),
            ("so is every second one", "+-+-+-+-+-+-+-+-", None),
            ("six begin a limit", "------", Some(2.0)),
            ("it starts near the accepted rate", "+++------", Some(2.7)),
            ("it grows slowly from there", "+++------ +", Some(2.74)),
            ("and fast if nothing is known", "------ +", Some(2.3)),
            ("it is not cut while nothing is accepted", "------ ------", Some(2.0)),
            ("it is cut when a quarter are refused", "------ +---", Some(0.92)),
            ("it ends when no call needs it", "------ ......", None),
            ("two futile cuts suspend it", "+++------ +-+-- +-+-- ------", None),
            ("for ten seconds", "+++------ +-+-- +-+-- .......... ------", Some(2.0)),
        ] {
            assert_eq!(rate_after(script), rate, "{claim}");
        }
    }
}
