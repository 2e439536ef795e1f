//! The pages of the admin listener.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use http::{Request, StatusCode};
use serde_json::{Value, json};
use tower_retry_hook::{CallEvent, Health, TargetHealth};

use super::{
    answer::{Answer, page},
    budget::Budget,
    callers::Callers,
    lock,
    metrics::Metrics,
    open_call::OpenCall,
    shutdown::Shutdown,
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub struct Admin {
    pub health: Health,
    pub metrics: Arc<Metrics>,
    /// The open calls, the oldest first.
    pub calls: Arc<Mutex<BTreeMap<u64, Arc<OpenCall>>>>,
    pub budget: Arc<Budget>,
    pub callers: Callers,
    pub shutdown: Arc<Shutdown>,
}

impl Admin {
    pub fn note(&self, event: &CallEvent<'_>, open: &Arc<OpenCall>) {
        match *event {
            CallEvent::Began { call, .. } => _ = lock(&self.calls).insert(call, open.clone()),
            CallEvent::Finished { call, .. } | CallEvent::Dropped { call, .. } => {
                // Its last line may be written now, which is not done under the lock.
                let _ended = lock(&self.calls).remove(&call);
            }
            _ => {}
        }
        self.metrics.count(event, open);
    }

    pub fn respond<B>(&self, request: &Request<B>, address: SocketAddr) -> Answer {
        let text = |status, line: &str| page(status, "text/plain", format!("{line}\n"));
        let json = |value: Value| page(StatusCode::OK, "application/json", value.to_string());
        if let Err(why) = self.callers.check(request.headers(), address) {
            return text(StatusCode::FORBIDDEN, &why);
        }
        match request.uri().path() {
            "/ready" if self.shutdown.has_begun() => {
                text(StatusCode::SERVICE_UNAVAILABLE, "draining")
            }
            "/live" | "/ready" => text(StatusCode::OK, "ok"),
            "/calls" => json(lock(&self.calls).values().map(|call| call.describe()).collect()),
            "/targets" => json(self.health.targets().iter().map(describe).collect()),
            "/metrics" => {
                let metrics = self.metrics.text(self.budget.used()).unwrap_or_default();
                page(StatusCode::OK, OPEN_METRICS, metrics)
            }
            _ => text(StatusCode::NOT_FOUND, "try /live, /ready, /calls, /targets or /metrics"),
        }
    }
}

fn describe(target: &TargetHealth) -> Value {
    json!({
        "name": target.name,
        "key": format!("{:016x}", target.key),
        "hold": target.hold,
        "held_for_seconds": target.held_for.as_secs_f64(),
        "pace_per_second": target.pace,
        "in_flight": target.in_flight,
        "waiting": target.waiting,
    })
}
