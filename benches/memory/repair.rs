//! What the whole ladder of repairs costs for a conversation of 10 MB.

use std::{fs, process::Command, time::Instant};

use crate::common::{refused, row};

pub fn report() {
    for shape in ["turns", "images"] {
        // In a process of its own, whose peak is not that of other work.
        let output =
            Command::new(std::env::current_exe().unwrap()).args(["repair", shape]).output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        let [seconds, size, peak] =
            [0, 1, 2].map(|n| printed.split(' ').nth(n).unwrap().trim().parse().unwrap());
        let work = format!("10 MB of {shape}, refused");
        row(&format!("{work}, seconds"), seconds, None, Some(("0.3 or less", seconds <= 0.3)));
        let target = ("3x its size or less", peak <= 3.0 * size);
        row(&format!("{work}, MB at the peak, with itself"), peak, Some(size), Some(target));
    }
}

/// Prints the time, which is all CPU time since nothing waits, the size and the peak.
pub async fn measure(shape: &str) {
    let before = megabytes("VmRSS:");
    let request = match shape {
        "turns" => refused::conversation(10_000, 0),
        _ => refused::conversation(30, 333_000),
    };
    let size = request.body().len() as f64 / 1e6;
    let start = Instant::now();
    assert!(refused::through_the_ladder(request).await >= 4);
    println!("{} {size} {}", start.elapsed().as_secs_f64(), megabytes("VmHWM:") - before);
}

fn megabytes(name: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}
