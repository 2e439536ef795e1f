//! Random providers and loads, each run with `Health` and without it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use futures::{StreamExt, future::join_all, stream};
use tokio::time::{Instant, sleep_until};
use tower::Layer;
use tower_retry_hook::policy::Target;

use crate::support::{fleet::*, *};

const MAX_WAIT: f64 = 120.0;

/// Times are in seconds.
#[derive(Clone, Copy, Debug)]
enum Trouble {
    Random {
        share: f64,
    },
    Blip {
        from: f64,
        length: f64,
    },
    Flapping {
        down: f64,
        period: f64,
    },
    /// One request in so many always fails, and is not counted.
    Poison {
        one_in: u32,
    },
    Rate {
        per_second: f64,
    },
    /// One request in twenty costs 300 times as much as the others.
    Tokens {
        per_second: f64,
    },
    Concurrency {
        places: usize,
    },
}

#[derive(Clone, Copy, Debug)]
enum Failure {
    Status(u16),
    Reset,
    InStream,
    Cut,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fallback {
    None,
    HealthyModel,
    TroubledModel,
    SecondKey,
}

#[derive(Clone, Copy, Debug)]
struct World {
    trouble: Trouble,
    failure: Failure,
    refusal_time: f64,
    hint: Option<u32>,
    answer_time: f64,
    streams: bool,
    fallback: Fallback,
    calls: u32,
    calls_a_second: f64,
    /// How many run at once through `buffer_unordered`, if they are not spawned.
    buffered: Option<usize>,
}

impl World {
    fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
            choices[rng.usize(..N)]
        }
        let down = pick(rng, [0.5, 1.0, 2.0]);
        let trouble = match rng.u8(..9) {
            0 | 1 => Trouble::Random { share: pick(rng, [0.03, 0.1, 0.3, 0.5]) },
            2 | 3 => Trouble::Blip {
                from: pick(rng, [0.0, 3.0]),
                length: pick(rng, [0.1, 1.0, 4.0, 15.0, 1e6]),
            },
            4 => Trouble::Flapping { down, period: down * pick(rng, [2.0, 5.0]) },
            5 => Trouble::Poison { one_in: pick(rng, [2, 5, 30]) },
            6 => Trouble::Rate { per_second: pick(rng, [2.0, 10.0, 40.0]) },
            7 => Trouble::Tokens { per_second: pick(rng, [1000.0, 3000.0]) },
            _ => Trouble::Concurrency { places: pick(rng, [4, 20]) },
        };
        let (status, other) = (Failure::Status, [Failure::Reset, Failure::InStream, Failure::Cut]);
        let other = pick(rng, other);
        Self {
            failure: match trouble {
                Trouble::Poison { .. } => status(500),
                Trouble::Rate { .. } | Trouble::Tokens { .. } | Trouble::Concurrency { .. } => {
                    status(429)
                }
                _ => pick(rng, [status(503), status(429), other]),
            },
            trouble,
            refusal_time: pick(rng, [0.02, 0.02, 0.3]),
            hint: pick(rng, [None, None, Some(1), Some(5)]),
            answer_time: pick(rng, [0.2, 1.0, 5.0, 15.0]),
            streams: rng.bool(),
            fallback: match rng.bool() {
                true => Fallback::None,
                false => pick(
                    rng,
                    [Fallback::HealthyModel, Fallback::TroubledModel, Fallback::SecondKey],
                ),
            },
            calls: pick(rng, [40, 150]),
            calls_a_second: pick(rng, [2.0, 10.0, 50.0, 1e6]),
            buffered: pick(rng, [None, None, Some(8), Some(32)]),
        }
    }

    fn is_poison(&self, call: u32) -> bool {
        matches!(self.trouble, Trouble::Poison { one_in } if call.is_multiple_of(one_in))
    }

    fn provider(self, seed: u64) -> Fleet {
        let rng = Mutex::new(Rng::with_seed(seed));
        // For each target: how much of its bucket is used and when, and when its answers end.
        let limits = Mutex::new([(0.0, 0.0, Vec::new()), (0.0, 0.0, Vec::new())]);
        Fleet::new(move |seen| {
            let (now, call) = (seen.at.as_secs_f64(), seen.user.parse::<u32>().unwrap());
            let is_second = seen.model == "backup" || !seen.key.is_empty();
            let (used, last, ends) = &mut limits.lock().unwrap()[usize::from(is_second)];
            let mut take = |cost: f64, per_second: f64, size: f64| {
                (*used, *last) = ((*used - (now - *last) * per_second).max(0.0), now);
                (*used + cost <= size).then(|| *used += cost).is_some()
            };
            let fails = match self.trouble {
                _ if is_second && self.fallback == Fallback::HealthyModel => false,
                Trouble::Random { share } => rng.lock().unwrap().f64() < share,
                Trouble::Blip { from, length } => (from..from + length).contains(&now),
                Trouble::Flapping { down, period } => now % period < down,
                Trouble::Poison { .. } => self.is_poison(call),
                Trouble::Rate { per_second } => !take(1.0, per_second, per_second),
                Trouble::Tokens { per_second } => {
                    !take(if call % 20 == 0 { 3000.0 } else { 10.0 }, per_second, 6000.0)
                }
                Trouble::Concurrency { places } => {
                    ends.retain(|end| *end > now);
                    (ends.len() < places).then(|| ends.push(now + self.answer_time)).is_none()
                }
            };
            let (answer, time) = (Turn::answer("Hello there"), Duration::from_secs_f64);
            match (self.failure, self.hint) {
                _ if !fails && self.streams => return answer.pace(time(self.answer_time / 5.0)),
                _ if !fails => return answer.delay(time(self.answer_time)),
                (Failure::Status(429), Some(hint)) => {
                    Turn::status(429).header("retry-after", &hint.to_string())
                }
                (Failure::Status(status), _) => Turn::status(status),
                (Failure::Reset, _) => Turn::reset(),
                (Failure::InStream, _) => answer.overload_after(0),
                (Failure::Cut, _) => answer.cut_after(1),
            }
            .delay(time(self.refusal_time))
        })
    }

    async fn run(self, health: bool, seed: u64) -> Figures {
        seed_jitter();
        fastrand::seed(seed);
        let waits = Arc::new(Mutex::new(Waits::default()));
        let noted = waits.clone();
        let layer = Model::new().health(health).observe(move |e| noted.lock().unwrap().note(e));
        let layer = match self.fallback {
            Fallback::None => layer,
            Fallback::SecondKey => {
                layer.policy(policy::fallback([Target::original().bearer_auth("second").unwrap()]))
            }
            _ => layer.policy(policy::fallback(["backup"])),
        };
        let (model, start) = (layer.layer(self.provider(seed)), Instant::now());
        let calls = (0..self.calls).map(|n| {
            let model = model.clone();
            async move {
                sleep_until(start + Duration::from_secs_f64(f64::from(n) / self.calls_a_second))
                    .await;
                let began = Instant::now();
                let request =
                    request(Dialect::Chat, self.streams).with_header("x-user", n.to_string());
                let is_whole = one(&model, request).await.is_ok();
                (!self.is_poison(n)).then(|| (is_whole, began.elapsed().as_secs_f64()))
            }
        });
        let ends: Vec<_> = match self.buffered {
            Some(at_once) => stream::iter(calls).buffer_unordered(at_once).collect().await,
            None => {
                join_all(calls.map(tokio::spawn)).await.into_iter().map(Result::unwrap).collect()
            }
        };
        let mut times: Vec<_> = ends.iter().flatten().map(|(_, time)| *time).collect();
        times.sort_by(f64::total_cmp);
        let failed = ends.iter().flatten().filter(|(is_whole, _)| !is_whole).count() as f64;
        Figures {
            failed,
            p90: times[times.len() * 9 / 10],
            longest_wait: waits.lock().unwrap().longest,
        }
    }

    /// The mean of a few runs, which tells harm from chance.
    async fn mean(self, health: bool, runs: u64) -> Figures {
        let mut mean = Figures::default();
        for seed in 0..runs {
            let run = self.run(health, seed).await;
            mean.failed += run.failed / runs as f64;
            mean.p90 += run.p90 / runs as f64;
            mean.longest_wait = mean.longest_wait.max(run.longest_wait);
        }
        mean
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Figures {
    failed: f64,
    p90: f64,
    longest_wait: f64,
}

impl Figures {
    /// By how much each aim is missed: 1 or less meets it.
    fn harm(&self, without: &Self) -> [f64; 3] {
        [
            self.failed / (without.failed + without.failed.sqrt() + 1.0),
            if without.failed > 0.0 { 0.0 } else { self.p90 / (without.p90 * 1.25 + 2.0) },
            self.longest_wait / (MAX_WAIT + 0.1),
        ]
    }
}

/// The longest that a call has waited for `Health` in all, while no call was being answered.
#[derive(Default)]
struct Waits {
    calls: std::collections::HashMap<u64, (f64, Option<Instant>)>,
    longest: f64,
}

impl Waits {
    fn note(&mut self, event: &CallEvent<'_>) {
        let (waited, since) = self.calls.entry(event.call()).or_default();
        match event {
            CallEvent::Waiting { .. } => _ = since.get_or_insert_with(Instant::now),
            CallEvent::AttemptStarted { .. } => {
                *waited += since.take().map_or(0.0, |since| since.elapsed().as_secs_f64());
                self.longest = self.longest.max(*waited);
            }
            CallEvent::Finished { history, .. } if history.stop_reason().is_none() => {
                self.calls.values_mut().for_each(|(waited, since)| {
                    (*waited, *since) = (0.0, since.map(|_| Instant::now()))
                });
            }
            _ => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn health_is_no_worse_than_none_in_random_worlds() {
    let count = std::env::var("SIMULATED_WORLDS").map_or(36, |count| count.parse().unwrap());
    let first: u64 = std::env::var("FIRST_WORLD").map_or(0, |first| first.parse().unwrap());
    let mut results = Vec::new();
    for seed in first..first + count {
        let world = World::draw(seed);
        let mut figures = (world.mean(false, 1).await, world.mean(true, 1).await);
        if figures.1.harm(&figures.0).iter().any(|harm| *harm > 1.0) {
            figures = (world.mean(false, 8).await, world.mean(true, 8).await);
        }
        results.push((figures.1.harm(&figures.0), seed, world, figures));
    }
    let mut missed = 0;
    // Short spells of 429s look like a rate limit at first, so a few worlds are slower.
    let aims = [("failed calls", 0), ("90th percentile", count * 2 / 100), ("longest wait", 0)];
    for (aim, (name, allowed)) in aims.into_iter().enumerate() {
        results.sort_by(|a, b| b.0[aim].total_cmp(&a.0[aim]));
        let misses = results.iter().filter(|result| result.0[aim] > 1.0).count();
        println!("{name}: worse in {misses} of {count} worlds. The worst:");
        for (harm, seed, world, (without, with)) in results.iter().take(misses.max(1)) {
            println!(
                "  {:.2} in world {seed}, {world:?}: {without:.1?} without, {with:.1?} with",
                harm[aim]
            );
        }
        missed += (misses as u64).saturating_sub(allowed);
    }
    assert_eq!(missed, 0);
}

#[tokio::test(start_paused = true)]
async fn a_pace_gives_up_on_refusals_that_come_in_spells_at_any_rate() {
    for (down, calls_a_second) in [(0.5, 10.0), (0.5, 1e6), (1.0, 50.0)] {
        let world = World {
            trouble: Trouble::Flapping { down, period: 2.0 * down },
            failure: Failure::Status(429),
            refusal_time: 0.02,
            hint: Some(1),
            answer_time: 15.0,
            streams: false,
            fallback: Fallback::None,
            calls: 150,
            calls_a_second,
            buffered: None,
        };
        let (without, with) = (world.mean(false, 4).await, world.mean(true, 4).await);
        let is_close = with.harm(&without)[0] <= 1.0 && with.p90 < 2.0 * without.p90;
        assert!(is_close, "{world:?}: {without:?} without, {with:?} with");
    }
}
