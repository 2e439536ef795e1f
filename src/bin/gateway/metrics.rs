//! Counts what the calls do, for Prometheus.

use std::{collections::HashSet, sync::Mutex};

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tower_retry_hook::{CallEvent, History, Record};

use super::lock;

/// Callers choose the models, so only this many get a label of their own.
const MODELS: usize = 64;

type Counters = Family<[(&'static str, String); 2], Counter>;

pub struct Metrics {
    models: Mutex<HashSet<String>>,
    in_flight: Gauge,
    attempts: Counters,
    tokens: Counters,
    first_output: Family<[(&'static str, String); 1], Histogram>,
    recoveries: Counter,
    holds: Counter,
    hedges: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.05, 2.0, 13));
        let first_output = Family::new_with_constructor(buckets);
        Self {
            models: Default::default(),
            in_flight: Default::default(),
            attempts: Default::default(),
            tokens: Default::default(),
            first_output,
            recoveries: Default::default(),
            holds: Default::default(),
            hedges: Default::default(),
        }
    }
}

impl Metrics {
    pub fn count(&self, event: &CallEvent<'_>) {
        match event {
            CallEvent::Began { .. } => _ = self.in_flight.inc(),
            CallEvent::Dropped { history, .. } => self.end(history),
            CallEvent::Held { .. } => _ = self.holds.inc(),
            CallEvent::Hedging { .. } => _ = self.hedges.inc(),
            CallEvent::Finished { history, .. } => self.finish(history),
            _ => {}
        }
    }

    fn finish(&self, history: &History) {
        if history.stop_reason().is_none()
            && history.records().any(|record| record.wait().is_some())
        {
            self.recoveries.inc();
        }
        self.end(history);
    }

    fn end(&self, history: &History) {
        self.in_flight.dec();
        for record in history.records() {
            let model = ("model", self.label(record));
            let usage = record.usage().unwrap_or_default();
            self.attempts
                .get_or_create(&[model.clone(), ("outcome", record.outcome().into())])
                .inc();
            for (kind, count) in
                [("input", usage.input_tokens()), ("output", usage.output_tokens())]
            {
                self.tokens.get_or_create(&[model.clone(), ("kind", kind.into())]).inc_by(count);
            }
            if let Some(time) = record.time_to_first_output() {
                self.first_output.get_or_create(&[model]).observe(time.as_secs_f64());
            }
        }
    }

    /// The label for a record's model. A model that the provider does not know gets no label of its
    /// own.
    fn label(&self, record: &Record) -> String {
        // The metrics encoder does not escape label values.
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || "-_.:/@".contains(*c);
        let name: String =
            record.model().unwrap_or("none").chars().filter(is_plain).take(200).collect();
        let mut models = lock(&self.models);
        if models.len() < MODELS
            && record.outcome() != "invalid_request"
            && record.outcome() != "auth"
        {
            models.insert(name.clone());
        }
        if models.contains(&name) { name } else { "other".into() }
    }

    pub fn text(&self, buffered: usize) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("retry");
        let mut text = String::new();
        registry.register("calls_in_flight", "Calls that have not ended", self.in_flight.clone());
        registry.register(
            "attempts",
            "Attempts of the calls that have ended",
            self.attempts.clone(),
        );
        registry.register(
            "recoveries",
            "Calls that succeeded after a retry",
            self.recoveries.clone(),
        );
        registry.register(
            "first_output_seconds",
            "Time to first output",
            self.first_output.clone(),
        );
        registry.register("tokens", "Tokens that providers reported", self.tokens.clone());
        registry.register(
            "buffered_bytes",
            "Bytes of the requests and responses that are kept",
            ConstGauge::new(buffered as i64),
        );
        registry.register("holds", "Holds that began", self.holds.clone());
        registry.register("hedges", "Hedges that were sent", self.hedges.clone());
        text::encode(&mut text, &registry).map(|()| text)
    }
}
