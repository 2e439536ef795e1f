//! The pages of the admin listener.

use std::{net::SocketAddr, sync::Arc};

use http::{Request, StatusCode};
use serde_json::{Value, json};
use tower_retry_hook::{Health, TargetHealth};

use super::{
    answer::{Answer, page},
    budget::Budget,
    callers::Callers,
    calls::Calls,
    metrics::Metrics,
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub struct Admin {
    pub health: Health,
    pub metrics: Arc<Metrics>,
    pub calls: Arc<Calls>,
    pub budget: Arc<Budget>,
    pub callers: Callers,
}

impl Admin {
    pub fn respond<B>(&self, request: &Request<B>, address: SocketAddr) -> Answer {
        if let Err(why) = self.callers.check(request.headers(), address) {
            return page(StatusCode::FORBIDDEN, "text/plain", why + "\n");
        }
        match request.uri().path() {
            "/live" => page(StatusCode::OK, "text/plain", "ok\n".into()),
            "/calls" => page(StatusCode::OK, "application/json", self.calls.describe().to_string()),
            "/targets" => {
                let targets: Value = self.health.targets().iter().map(describe).collect();
                page(StatusCode::OK, "application/json", targets.to_string())
            }
            "/metrics" => page(
                StatusCode::OK,
                OPEN_METRICS,
                self.metrics.text(self.budget.used()).unwrap_or_default(),
            ),
            _ => page(
                StatusCode::NOT_FOUND,
                "text/plain",
                "try /live, /calls, /targets or /metrics\n".into(),
            ),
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
