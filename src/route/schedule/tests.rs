use super::{Wanted::*, *};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn lasting() -> Digest {
    Digest::default()
}

fn refused() -> Digest {
    Digest { is_free: true, ..lasting() }
}

fn gone() -> Digest {
    Digest { blames_the_target: true, ..lasting() }
}

fn silent(seconds: u64) -> Digest {
    Digest { lost: secs(seconds), was_silent: true, stalled: true, ..lasting() }
}

const fn retry(seconds: u64) -> Wanted {
    RetryAfter(secs(seconds))
}

/// The place of each attempt after the first, and the seconds that it waited, in a route of three.
fn play(
    fallback_after: Duration,
    patience: u64,
    failures: &[(Digest, Wanted)],
) -> Vec<(usize, u64)> {
    let mut schedule = Schedule::new(fallback_after, 5, Backoff::constant(secs(60)));
    let start = Instant::now();
    let mut steps = Vec::new();
    let mut now = start;
    for &(digest, wanted) in failures {
        now += digest.lost;
        schedule.note(digest);
        let patience = Patience { limit: secs(patience), spent: now - start, clients_time: NEVER };
        let (step, wait) = match (schedule.leave(wanted, now, 0..3, |_| true), wanted) {
            (Some(step), _) => (Some(step), step.wait),
            (None, RetryAfter(wait)) => (None, wait),
            (None, _) => match schedule.wait_out(patience, now, |_| true) {
                Some(step) => (Some(step), step.wait),
                None => break,
            },
        };
        let to = schedule.retry(step, wait, now);
        schedule.arrive(to);
        steps.push((to, wait.as_secs()));
        now += wait;
    }
    steps
}

type Row<'a> = (&'a str, &'a [(Digest, Wanted)], &'a [(usize, u64)]);

#[test]
fn a_call_goes_where_it_has_lost_least_once_it_has_lost_enough() {
    let table: &[Row<'_>] = &[
        (
            "short waits stay, and the coming one counts",
            &[(refused(), retry(2)), (refused(), retry(8)), (refused(), retry(1))],
            &[(0, 2), (0, 8), (1, 0)],
        ),
        ("silence moves", &[(silent(300), retry(1))], &[(1, 0)]),
        ("spent retries move", &[(lasting(), Spent)], &[(1, 0)]),
        ("a target's own fault moves", &[(gone(), Nothing), (gone(), retry(1))], &[(1, 0), (2, 0)]),
        ("the caller's mistake stays", &[(lasting(), Nothing)], &[]),
        (
            "a fallback's refusal closes it, and home gets its wait",
            &[
                (refused(), retry(30)),
                (lasting(), Nothing),
                (lasting(), Nothing),
                (lasting(), Nothing),
            ],
            &[(1, 0), (2, 0), (0, 30)],
        ),
        (
            "a slow home is better than silent fallbacks",
            &[
                (refused(), retry(30)),
                (silent(300), retry(1)),
                (silent(300), retry(1)),
                (refused(), retry(30)),
            ],
            &[(1, 0), (2, 0), (0, 0), (0, 30)],
        ),
        (
            "half an hour of silence ends the moves",
            &[(silent(900), retry(1)), (silent(900), Spent)],
            &[(1, 0)],
        ),
        ("but not the first", &[(silent(3600), Spent), (silent(1), Spent)], &[(1, 0)]),
    ];
    for (claim, failures, steps) in table {
        assert_eq!(play(secs(10), 0, failures), *steps, "{claim}");
    }
}

#[test]
fn without_fallback_after_only_spent_retries_move_a_call() {
    let failures = [(silent(300), retry(60)), (refused(), Spent), (refused(), retry(60))];
    assert_eq!(play(NEVER, 0, &failures), [(0, 60), (1, 0), (1, 60)]);
}

#[test]
fn patience_goes_round_the_targets_that_failed_for_free() {
    let free = (refused(), Spent);
    let billed = (lasting(), Spent);
    let too_long = (Digest { kind: Some(ErrorKind::ContextOverflow), ..gone() }, Nothing);
    let far_off = (Digest { named_wait: Some(secs(900)), ..refused() }, Spent);
    let table: &[Row<'_>] = &[
        (
            "its rounds are 15 s apart, and the last is at its end",
            &[free, billed, free, free, free, free, free, free, free],
            &[(1, 0), (2, 0), (0, 15), (2, 0), (0, 15), (2, 0), (0, 10)],
        ),
        ("not for billed attempts", &[billed, billed, billed], &[(1, 0), (2, 0)]),
        ("not for what is too long", &[too_long, free, free], &[(1, 0), (2, 0)]),
        ("not for a wait beyond it", &[far_off, billed, billed], &[(1, 0), (2, 0)]),
    ];
    for (claim, failures, steps) in table {
        assert_eq!(play(secs(10), 40, failures), *steps, "{claim}");
    }
}
