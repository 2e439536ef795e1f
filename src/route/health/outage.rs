//! An outage: an endpoint has failed 10 times in a row, for several calls. Calls then wait, while
//! one of them probes every second or two. One attempt that is not refused ends the wait for all.

use std::time::Duration;

use tokio::time::Instant;

const FAILURES: u32 = 10;
const FIRST_GAP: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// An outage is forgotten if no call has probed it for this long.
const FORGOTTEN: Duration = Duration::from_secs(10);
/// For each attempt that a call has made, it waits this much longer before it may probe. So the
/// call that has failed least goes first, and a request that always fails cannot keep the others
/// waiting.
const HANDICAP: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Outage {
    run: Run,
    /// When the next probe is due, and the gap before it.
    probe: Option<(Instant, Duration)>,
}

/// Failures in a row.
#[derive(Default)]
pub(super) struct Run {
    pub(super) length: u32,
    last_call: u64,
    /// The failures are from more than one call. Those of a single call may be that request's
    /// fault.
    pub(super) has_several_calls: bool,
}

impl Run {
    pub(super) fn add(&mut self, call: u64) {
        self.has_several_calls |= self.length > 0 && call != self.last_call;
        self.length = self.length.saturating_add(1);
        self.last_call = call;
    }
}

impl Outage {
    /// An older attempt that is `undecided` may yet be accepted, and so break the run.
    pub(super) fn fail(&mut self, call: u64, undecided: bool, now: Instant) {
        self.run.add(call);
        if self.run.length >= FAILURES && self.run.has_several_calls && !undecided {
            self.probe.get_or_insert((now + FIRST_GAP, FIRST_GAP));
        }
    }

    /// Ends the outage, and returns whether there was one.
    pub(super) fn end(&mut self) -> bool {
        std::mem::take(self).probe.is_some()
    }

    /// While it lasts: when a call that has made `attempts` may probe.
    pub(super) fn next_probe(&mut self, attempts: u32, now: Instant) -> Option<Instant> {
        if now > self.probe?.0 + FORGOTTEN {
            self.end();
        }
        Some(self.probe?.0 + HANDICAP * attempts.min(20))
    }

    /// Returns whether the attempt is a probe.
    pub(super) fn start(&mut self, now: Instant) -> bool {
        let Some((_, gap)) = self.probe.filter(|(due, _)| now >= *due) else { return false };
        let gap = (gap * 2).min(LONGEST_GAP);
        // The jitter keeps probes out of step with a target that comes and goes.
        self.probe = Some((now + gap.mul_f64(1.0 - fastrand::f64() / 2.0), gap));
        true
    }
}
