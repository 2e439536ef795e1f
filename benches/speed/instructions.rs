use std::process::Command;

use tower_retry_hook::Dialect;

use crate::common::{row, work::SAMPLES};

/// The instructions of a process that does the work `n` times.
fn total(name: &str, n: usize) -> f64 {
    let mut callgrind = Command::new("valgrind");
    callgrind
        .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
        .arg(std::env::current_exe().unwrap());
    let output =
        callgrind.args(["work", name, &n.to_string()]).output().expect("valgrind is installed");
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{name}: {log}");
    log.lines().find_map(|line| line.split_once("Collected :")).unwrap().1.trim().parse().unwrap()
}

/// The instructions of one unit. The difference of two runs leaves out the start-up.
fn each(name: &str) -> f64 {
    ((total(name, 20_000) - total(name, 10_000)) / 10_000.0).round()
}

pub fn report() {
    let ours = each("call ours");
    for peer in ["tower::retry", "backon", "tower-resilience"] {
        let theirs = each(&format!("call {peer}"));
        let target = (peer == "backon").then_some(("1x or less", ours <= theirs));
        row(
            &format!("call that succeeds, instructions, beside {peer}"),
            ours,
            Some(theirs),
            target,
        );
    }
    for (chunk, most) in [("ready", 0.2), ("pending", 0.55)] {
        let [ours, peer] = ["ours", "peer"].map(|who| each(&format!("stall {who} {chunk}")));
        let target = (&*format!("{most}x or less"), ours <= most * peer);
        row(&format!("StallTimeout, chunk {chunk}, instructions"), ours, Some(peer), Some(target));
    }
    SAMPLES.into_iter().for_each(|(dialect, ..)| report_event(dialect));
    report_model_call();
    for (work, name, n) in [
        ("40 MB event beside 4 MB", "large", 4_000_000),
        ("10x the events, complete", "recover complete", 10_000),
        ("10x the events, resume", "recover resume", 10_000),
        ("10x the turns, repair", "refused turns", 1000),
        ("10x the images, repair", "refused images", 20),
    ] {
        let [start, small, large] = [2, n, 10 * n].map(|n| total(name, n) / 1e6);
        let target = ("12x or less", large - start <= 12.0 * (small - start));
        row(
            &format!("{work}, million instructions"),
            large - start,
            Some(small - start),
            Some(target),
        );
    }
}

fn report_event(dialect: Dialect) {
    let count = |way: &str| each(&format!("event {way} {dialect:?}"));
    let (events, bytes) = (count("events"), count("bytes"));
    let compare = |work: &str, ours: f64, peer: f64, most: Option<f64>| {
        let target = most.map(|most| (format!("{most}x or less"), ours <= most * peer));
        let target = target.as_ref().map(|(asked, holds)| (asked.as_str(), *holds));
        row(&format!("{dialect:?} event {work}, instructions"), ours, Some(peer), target);
    };
    if dialect == Dialect::Converse {
        let aws = count("aws");
        compare("beside AWS's decoder and structs", events, aws, Some(1.0));
        compare("as bytes, beside the same", bytes, aws, Some(1.0));
        // That peer is spared the binary framing and its two checksums.
        compare("beside structs over SSE", events, count("structs"), None);
    } else {
        let value = count("value");
        compare("beside structs", events, count("structs"), Some(1.0));
        compare("beside Value", events, value, Some(0.5));
        compare("as bytes, beside Value", bytes, value, Some(0.5));
    }
}

fn report_model_call() {
    let (plain, health) = (each("model plain"), each("model health"));
    row("healthy model call, instructions", plain, None, None);
    row("the same with a new request", each("model new") - each("model unsent"), None, None);
    let target = ("1.1x or less", health <= 1.1 * plain);
    row("the same with Health, beside without", health, Some(plain), Some(target));
}
