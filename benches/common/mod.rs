//! What both benchmarks use.

#[expect(dead_code, reason = "the tests use the rest")]
pub mod amazon;
pub mod loopback;
pub mod peer;
pub mod refused;
pub mod work;

use std::{
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static MISSED: AtomicBool = AtomicBool::new(false);

/// Prints one row. `target` is what is asked, and whether it holds.
pub fn row(work: &str, ours: f64, peer: Option<f64>, target: Option<(&str, bool)>) {
    let number = |n: f64| {
        if n.fract() != 0.0 && n.abs() < 100.0 { format!("{n:.2}") } else { format!("{n:.0}") }
    };
    let ratio =
        peer.filter(|peer| *peer > 0.0).map_or("-".into(), |peer| format!("{:.2}", ours / peer));
    let verdict = target.map_or("-".into(), |(asked, holds)| {
        format!("{} ({asked})", if holds { "ok" } else { "MISS" })
    });
    MISSED.fetch_or(target.is_some_and(|(_, holds)| !holds), Relaxed);
    println!(
        "{work:<58} {:>12} {:>12} {ratio:>7}  {verdict}",
        number(ours),
        peer.map_or("-".into(), number)
    );
}

/// The pair whose ratio is the median.
#[allow(dead_code, reason = "only `speed` times anything")]
pub fn median(mut pairs: Vec<(f64, f64)>) -> (f64, f64) {
    pairs.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    pairs[pairs.len() / 2]
}

pub fn exit_code() -> ExitCode {
    if MISSED.load(Relaxed) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// The command line, without the flag that cargo adds.
pub fn arguments() -> Vec<String> {
    std::env::args().skip(1).filter(|argument| argument != "--bench").collect()
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
