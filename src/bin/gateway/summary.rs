//! What the gateway is doing for a command, and one line on what it did.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use tower_retry_hook::{CallEvent, StopReason};

use super::open_call::{cause, discarded};

#[derive(Default)]
pub struct Summary {
    calls: u64,
    /// The calls that succeeded after a retry, by what first went wrong.
    recovered: BTreeMap<String, u64>,
    /// The calls that each fallback answered.
    fallbacks: BTreeMap<String, u64>,
    failed: u64,
    /// A failure in mid-answer has reached the command.
    has_cut_one: bool,
    discarded_tokens: u64,
    /// Among the attempts of calls that had several.
    unreported: u64,
    open: BTreeMap<u64, Open>,
}

struct Open {
    home: String,
    /// From a failure until there is output again.
    wait: Option<Wait>,
}

struct Wait {
    since: Instant,
    why: String,
    /// When the latest backoff began, and its length.
    backoff: (Instant, Duration),
}

impl Summary {
    pub fn count(&mut self, event: &CallEvent<'_>) {
        let call = event.call();
        let target = event.target();
        match *event {
            CallEvent::Began { .. } => {
                self.calls += 1;
                self.open.insert(call, Open { home: target.into(), wait: None });
            }
            CallEvent::RetryScheduled { outcome, delay, .. } => {
                self.note_wait(call, cause(outcome), delay)
            }
            CallEvent::Waiting { reason, .. } => {
                self.note_wait(call, reason.into(), Duration::ZERO)
            }
            CallEvent::Receiving { .. } => {
                _ = self.open.entry(call).and_modify(|open| open.wait = None)
            }
            CallEvent::Dropped { .. } => {
                self.failed +=
                    u64::from(self.open.remove(&call).is_some_and(|open| open.wait.is_some()));
            }
            CallEvent::Finished { history, .. } => {
                let home = self.open.remove(&call).map(|open| open.home);
                if history.attempts() > 1 {
                    let (input, output, unreported) = discarded(history);
                    self.discarded_tokens =
                        self.discarded_tokens.saturating_add(input).saturating_add(output);
                    self.unreported += unreported;
                }
                self.has_cut_one |= history.stop_reason() == Some(StopReason::Delivered);
                if history.stop_reason().is_some() {
                    self.failed += 1;
                    return;
                } else if home.is_some_and(|home| home != target) {
                    *self.fallbacks.entry(target.into()).or_default() += 1;
                }
                if let Some(first) = history.records().find(|record| record.wait().is_some()) {
                    *self.recovered.entry(cause(first.outcome())).or_default() += 1;
                }
            }
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.calls == 0
    }

    fn note_wait(&mut self, call: u64, why: String, delay: Duration) {
        let Some(open) = self.open.get_mut(&call) else { return };
        let since = open.wait.as_ref().map_or_else(Instant::now, |wait| wait.since);
        open.wait = Some(Wait { since, why, backoff: (Instant::now(), delay) });
    }

    /// Describes the longest current wait and its reason, if it has lasted `at_least` this long.
    pub fn longest_wait(&self, at_least: Duration) -> Option<String> {
        let waits = self.open.values().filter_map(|open| Some((&open.home, open.wait.as_ref()?)));
        let (home, Wait { since, why, backoff }) = waits.min_by_key(|(_, wait)| wait.since)?;
        let next = match backoff.1.saturating_sub(backoff.0.elapsed()).as_secs() {
            0 => String::new(),
            seconds => format!(", next try in {seconds} s"),
        };
        let waited = since.elapsed();
        (waited >= at_least)
            .then(|| format!("{why:.80}: waiting {} s{next}, for {home}", waited.as_secs()))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.calls == 1 { "" } else { "s" };
        let recovered = self.recovered.values().sum::<u64>();
        write!(f, "{} call{plural}, {recovered} recovered", self.calls)?;
        if recovered > 0 {
            write!(f, " ({})", listed(&self.recovered))?;
        }
        // A call that the user gave up on while it was failing has failed.
        let aborted = self.open.values().filter(|open| open.wait.is_some()).count();
        write!(f, ", {} failed", self.failed + aborted as u64)?;
        if !self.fallbacks.is_empty() {
            write!(f, ". Fallbacks answered ({})", listed(&self.fallbacks))?;
        }
        let Self { discarded_tokens: tokens, unreported, .. } = *self;
        if tokens > 0 || unreported > 0 {
            write!(f, ". Discarded tokens: {tokens}; attempts that reported none: {unreported}")?;
        }
        if self.has_cut_one {
            f.write_str(". An answer broke off, which --delivery complete would have retried")?;
        }
        Ok(())
    }
}

fn listed(counts: &BTreeMap<String, u64>) -> String {
    counts.iter().map(|(name, count)| format!("{name}: {count}")).collect::<Vec<_>>().join(", ")
}
