//! Allocations, memory, limits and the soak. `benches/run` runs it.

mod allocations;
#[path = "../common/mod.rs"]
mod common;
mod gateway;
mod health;
mod limits;
mod repair;
mod soak;
mod streams;
mod tunnel;

use std::{alloc::System, process::ExitCode};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tower_retry_hook::Delivery;

use self::common::{row, runtime};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Bytes allocated and not yet freed.
fn heap() -> f64 {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

fn main() -> ExitCode {
    match &common::arguments()[..] {
        [] => {
            runtime().block_on(allocations::report());
            runtime().block_on(health::report());
            streams::report();
            limits::report();
            repair::report();
            runtime().block_on(gateway::report());
            tunnel::report();
            report_soak();
        }
        [only] if only == "gateway" => runtime().block_on(gateway::report()),
        [only] if only == "tunnel" => tunnel::report(),
        [only] if only == "streams" => streams::report(),
        [only] if only == "repair" => repair::report(),
        [work, shape] if work == "repair" => runtime().block_on(repair::measure(shape)),
        [limit] => runtime().block_on(limits::exceed(limit)),
        [_, events, ends] => {
            runtime().block_on(common::loopback::serve(events.parse().unwrap(), ends == "true"))
        }
        other => panic!("unknown arguments {other:?}"),
    }
    common::exit_code()
}

fn report_soak() {
    let run = |delivery, calls| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(soak::run(delivery, calls, 1000))
    };
    let sockets = || std::fs::read_dir("/proc/self/fd").unwrap().count() as f64;
    // Whatever is initialised once is initialised here.
    run(None, 1000);
    let each = [Delivery::FirstOutput, Delivery::Complete, Delivery::Restart, Delivery::Resume];
    for delivery in each.map(Some).into_iter().chain([None]) {
        let (heap_before, sockets_before) = (heap(), sockets());
        let tally = run(delivery, 100_000);
        let delivery = delivery.map_or("mixed".into(), |delivery| format!("{delivery:?}"));
        let (heap_left, sockets_left) = (heap() - heap_before, sockets() - sockets_before);
        let soak::Tally {
            at_once,
            recovered,
            failed,
            cancelled,
            hung,
            wrong,
            panicked,
            tasks_left,
        } = tally;
        println!(
            "soak, {delivery}: {at_once} whole at once, {recovered} recovered, {failed} typed errors, {cancelled} cancelled"
        );
        let faults = (hung + wrong + panicked) as f64;
        row(
            &format!("soak, {delivery}, hangs + wrong texts + panics"),
            faults,
            None,
            Some(("0", faults == 0.0)),
        );
        let left = sockets_left + tasks_left as f64;
        row(
            &format!("soak, {delivery}, sockets + tasks left"),
            left,
            None,
            Some(("0", left == 0.0)),
        );
        row(
            &format!("soak, {delivery}, heap bytes left"),
            heap_left,
            None,
            Some(("4 KiB or less", heap_left <= 4096.0)),
        );
    }
}
