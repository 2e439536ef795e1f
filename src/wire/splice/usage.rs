use serde_json::Value;

use crate::wire::json::Json;

/// Adds up the attempts' usage objects, whatever counts they hold.
#[derive(Default)]
pub(super) struct UsageSum {
    earlier: Value,
    /// This attempt's first and latest report. Reports are running totals, but the latest may
    /// leave out what the first said.
    reports: [Vec<u8>; 2],
}

impl UsageSum {
    pub(super) fn note(&mut self, usage: Json<'_>) {
        if usage.is_object() {
            let report = &mut self.reports[usize::from(!self.reports[0].is_empty())];
            usage.bytes().clone_into(report);
        }
    }

    pub(super) fn next_attempt(&mut self) {
        let [first, latest] = std::mem::take(&mut self.reports);
        let mut attempt = serde_json::from_slice(&first).unwrap_or_default();
        merge(&mut attempt, serde_json::from_slice(&latest).unwrap_or_default(), false);
        merge(&mut self.earlier, attempt, true);
    }

    pub(super) fn total(&mut self) -> Option<String> {
        self.next_attempt();
        self.earlier.is_object().then(|| self.earlier.to_string())
    }
}

fn merge(into: &mut Value, from: Value, add: bool) {
    match (into, from) {
        (_, Value::Null) => {}
        (Value::Object(into), Value::Object(from)) => {
            for (key, value) in from {
                merge(into.entry(key).or_insert(Value::Null), value, add);
            }
        }
        (into, from) => {
            *into = match (into.as_u64().zip(from.as_u64()), into.as_f64().zip(from.as_f64())) {
                (Some((a, b)), _) if add => a.saturating_add(b).into(),
                (_, Some((a, b))) if add => (a + b).into(),
                _ => from,
            }
        }
    }
}
