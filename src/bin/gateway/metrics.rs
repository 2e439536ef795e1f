//! Counts what the calls do, for Prometheus.

use std::{collections::HashSet, sync::Mutex};

use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram},
    registry::{Metric, Registry},
};
use tower_retry_hook::{CallEvent, History, Record};

use super::{lock, open_call, open_call::OpenCall};

/// Callers choose the models, so only this many get a label of their own.
const MODELS: usize = 64;

type Counters = Family<[(&'static str, String); 2], Counter>;

pub struct Metrics {
    registry: Registry,
    models: Mutex<HashSet<String>>,
    in_flight: Gauge,
    buffered: Gauge,
    calls: Counters,
    attempts: Counters,
    tokens: Counters,
    discarded: Counters,
    unreported: Counter,
    first_output: Family<[(&'static str, String); 1], histogram::Histogram>,
    recoveries: Counter,
    holds: Counter,
    hedges: Counter,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let buckets: fn() -> _ =
            || histogram::Histogram::new(histogram::exponential_buckets(0.05, 2.0, 13));
        let first_output = Family::new_with_constructor(buckets);
        let mut all = Registry::with_prefix("retry");
        all.register("first_output_seconds", "Time to first output", first_output.clone());
        Self {
            models: Mutex::default(),
            in_flight: add(&mut all, "calls_in_flight", "Calls that have not ended"),
            buffered: add(&mut all, "buffered_bytes", "Bytes of requests and responses in memory"),
            calls: add(&mut all, "calls", "Calls that have ended"),
            attempts: add(&mut all, "attempts", "Attempts of the calls that have ended"),
            tokens: add(&mut all, "tokens", "Tokens that providers reported"),
            discarded: add(&mut all, "discarded_tokens", "Those of discarded attempts"),
            unreported: add(&mut all, "unreported_attempts", "Attempts that reported no tokens"),
            first_output,
            recoveries: add(&mut all, "recoveries", "Calls that succeeded after a retry"),
            holds: add(&mut all, "holds", "Holds that began"),
            hedges: add(&mut all, "hedges", "Hedges that were sent"),
            registry: all,
        }
    }

    /// Gives the model of a fallback its label, whether or not it ever answers.
    pub fn expect(&self, model: &str) {
        lock(&self.models).insert(plain(model));
    }

    pub fn count(&self, event: &CallEvent<'_>, call: &OpenCall) {
        match *event {
            CallEvent::Began { .. } => _ = self.in_flight.inc(),
            CallEvent::Held { .. } => _ = self.holds.inc(),
            CallEvent::Hedging { .. } => _ = self.hedges.inc(),
            CallEvent::Dropped { history, .. } => self.end(history, call, "dropped"),
            CallEvent::Finished { history, .. } if history.stop_reason().is_some() => {
                self.end(history, call, "failed")
            }
            CallEvent::Finished { history, .. } => {
                let was_retried = history.records().any(|record| record.wait().is_some());
                self.recoveries.inc_by(was_retried.into());
                let at_home = if was_retried { "recovered" } else { "ok" };
                self.end(history, call, if call.is_at_home() { at_home } else { "fallback" });
            }
            _ => {}
        }
    }

    fn end(&self, history: &History, call: &OpenCall, outcome: &str) {
        self.in_flight.dec();
        let upstream = ("upstream", lock(&call.state).upstream.clone());
        self.calls.get_or_create(&[upstream, ("outcome", outcome.into())]).inc();

        self.unreported.inc_by(open_call::discarded(history).2);
        for (later, record) in history.records().rev().enumerate() {
            let model = ("model", self.label(record));
            let usage = record.usage().unwrap_or_default();
            self.attempts
                .get_or_create(&[model.clone(), ("outcome", record.outcome().into())])
                .inc();
            for (kind, count) in
                [("input", usage.input_tokens()), ("output", usage.output_tokens())]
            {
                let labels = [model.clone(), ("kind", kind.into())];
                self.tokens.get_or_create(&labels).inc_by(count);
                self.discarded.get_or_create(&labels).inc_by(if later > 0 { count } else { 0 });
            }
            if let Some(time) = record.time_to_first_output() {
                self.first_output.get_or_create(&[model]).observe(time.as_secs_f64());
            }
        }
    }

    /// A model that the provider does not know gets no label of its own.
    fn label(&self, record: &Record) -> String {
        let name = plain(record.model().unwrap_or("none"));
        let mut models = lock(&self.models);
        if models.len() < MODELS && !matches!(record.outcome(), "invalid_request" | "auth") {
            models.insert(name.clone());
        }
        if models.contains(&name) { name } else { "other".into() }
    }

    pub fn text(&self, buffered: usize) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        self.buffered.set(buffered as i64);
        text::encode(&mut text, &self.registry).map(|()| text)
    }
}

/// The encoder does not escape a label's value.
fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_.:/@".contains(*c)).take(200).collect()
}
