//! One line on what the gateway did for a command.

use std::{collections::BTreeMap, fmt};

use tower_retry_hook::CallEvent;

#[derive(Default)]
pub struct Summary {
    calls: u64,
    /// The calls that succeeded after a retry, by what first went wrong.
    recovered: BTreeMap<String, u64>,
    failed: u64,
}

impl Summary {
    pub fn count(&mut self, event: &CallEvent<'_>) {
        match event {
            CallEvent::Began { .. } => self.calls += 1,
            CallEvent::GaveUp { .. } => self.failed += 1,
            CallEvent::Finished { history, .. } if history.stop_reason().is_none() => {
                let Some(first) = history.records().find(|record| record.wait().is_some()) else {
                    return;
                };
                let cause = if first.outcome() == "ok" { "bad answer" } else { first.outcome() };
                *self.recovered.entry(cause.replace('_', " ")).or_default() += 1;
            }
            _ => {}
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.calls == 0 {
            return f
                .write_str("no call came through, so the command may have a base URL of its own");
        }
        let (plural, recovered) =
            (if self.calls == 1 { "" } else { "s" }, self.recovered.values().sum::<u64>());
        write!(f, "{} call{plural}, {recovered} recovered", self.calls)?;
        if recovered > 0 {
            let causes = self.recovered.iter().map(|(cause, count)| format!("{cause}: {count}"));
            write!(f, " ({})", causes.collect::<Vec<_>>().join(", "))?;
        }
        write!(f, ", {} failed", self.failed)
    }
}
