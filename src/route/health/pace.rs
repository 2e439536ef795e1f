//! Finds the rate that a key is allowed, and spaces attempts by it.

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
pub(super) struct Pace {
    /// Accepted attempts, a second at a time.
    accepted: VecDeque<(Instant, u32)>,
    /// A bit for each of the latest 16 attempts since the rate was set. A refusal's is 1.
    refusals: u16,
    seen: u32,
    /// All refusals so far. It wraps.
    pub(super) refused: u32,
    paced: Option<Paced>,
    /// No pace begins before this, since the last one did not help.
    off_until: Option<Instant>,
}

/// The older attempts that are neither accepted nor refused. They count as accepted.
pub(super) struct Undecided {
    pub(super) count: u32,
    /// [`Pace::refused`] when the first of them began.
    pub(super) refused_before: u32,
}

struct Paced {
    /// Attempts a second.
    rate: f64,
    spacing: Spacing,
    /// When the rate was set. An attempt from before says nothing about it.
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

impl Pace {
    pub(super) fn rate(&self) -> Option<f64> {
        self.paced.as_ref().map(|paced| paced.rate)
    }

    /// When the next attempt may start, if not now. Pacing ends once no call has needed it lately.
    pub(super) fn next(&mut self, now: Instant, calls_wait: bool) -> Option<Instant> {
        let paced = self.paced.as_mut()?;
        let next = paced.spacing.next(now);
        if next.is_some() || calls_wait {
            paced.wanted = paced.wanted.max(now);
        } else if now > paced.wanted + SECOND.mul_f64((4.0 / paced.rate).max(5.0)) {
            self.paced = None;
        }
        next
    }

    pub(super) fn start(&mut self, now: Instant) {
        if let Some(paced) = self.paced.as_mut().filter(|p| p.spacing.next(now).is_none()) {
            paced.spacing.start(now, SECOND.div_f64(paced.rate));
        }
    }

    pub(super) fn accept(&mut self, began: Instant, now: Instant, calls_wait: bool) {
        self.accepted.retain(|(since, _)| now - *since < REMEMBERED);
        match self.accepted.back_mut() {
            Some((since, count)) if began - *since < SECOND => *count = count.saturating_add(1),
            _ => self.accepted.push_back((began, 1)),
        }
        (self.refusals, self.seen) = (self.refusals << 1, (self.seen + 1).min(16));
        let Some(paced) = self.paced.as_mut().filter(|paced| began >= paced.since) else { return };
        if calls_wait || now < paced.wanted + SECOND {
            if !std::mem::replace(&mut paced.tested, true) {
                (self.refusals, self.seen) = (0, 1);
            }
            paced.accepted_in_a_row = CLEAR.min(paced.accepted_in_a_row + 1);
            let growth = if paced.accepted_in_a_row == CLEAR { 1.15 } else { 1.015 };
            paced.rate = (paced.rate * growth).min(FASTEST);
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
        match &mut self.paced {
            None if self.off_until > Some(now) => return,
            Some(paced) if began < paced.since => return,
            Some(paced) if paced.tested => paced.accepted_in_a_row = 0,
            _ => {}
        }
        (self.refusals, self.seen) = (self.refusals << 1 | 1, (self.seen + 1).min(16));
        let (refused, undecided) = (self.refusals.count_ones(), older.count);
        // At a high rate, only some of the refusals beside those attempts are among the latest 16.
        let beside = self.refused.wrapping_sub(older.refused_before).max(refused);
        let seen = self.seen + undecided.saturating_mul(refused) / beside;
        // A real limit gets to two in three, since retries add to the load. Random refusals do not.
        let enough = if self.paced.is_some() {
            seen.div_ceil(4).max(3)
        } else {
            (seen * 2).div_ceil(3).max(6)
        };
        if refused < enough {
            return;
        }
        let futile_cuts = match &self.paced {
            Some(paced) if !paced.tested => paced.futile_cuts,
            // After a cut, a real limit lets the rate grow back, unless it refuses nearly all.
            Some(paced) if paced.rate < 1.25 * paced.first_rate => {
                paced.futile_cuts + u32::from(4 * refused <= 3 * seen)
            }
            _ => 0,
        };
        if futile_cuts == FUTILE {
            (self.paced, self.off_until) = (None, Some(now + REMEMBERED));
            (self.refusals, self.seen) = (0, 0);
            return;
        }
        self.accepted.retain(|(since, _)| now - *since < REMEMBERED);
        let span = self.accepted.front().map_or(SECOND, |(since, _)| (now - *since).max(SECOND));
        let count = self.accepted.iter().fold(undecided, |sum, (_, n)| sum.saturating_add(*n));
        let recent = f64::from(count) / span.as_secs_f64();
        let (rate, accepted_in_a_row) = match &self.paced {
            // With nothing to go by, it grows fast.
            None => ((0.9 * recent).max(2.0), if count < 3 { CLEAR } else { 0 }),
            // A rate at which nothing was accepted is not what the server refuses.
            Some(paced) if !paced.tested => (paced.rate, paced.accepted_in_a_row),
            // Nor is one at which all were accepted and then none: that provider comes and goes.
            Some(paced) if self.refusals.trailing_ones() == refused && seen >= refused + 2 => {
                ((3.0 * recent).clamp(paced.rate / 2.0, paced.rate), 0)
            }
            Some(paced) => (0.8 * recent.clamp(paced.rate / 2.0, paced.rate), 0),
        };
        let (rate, wanted) = (rate.clamp(SLOWEST, FASTEST), now + hint);
        let spacing = Spacing(Some(wanted));
        self.paced = Some(Paced {
            rate,
            spacing,
            since: now,
            wanted,
            tested: false,
            accepted_in_a_row,
            first_rate: rate,
            futile_cuts,
        });
        (self.refusals, self.seen) = (0, 0);
    }
}
