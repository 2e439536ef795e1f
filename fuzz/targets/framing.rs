//! However a body is split, the caller gets the same events, and bytes that the provider sent.
#![no_main]

use tower_retry_hook::testing::Turn;
use tower_retry_hook_fuzz::*;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (choice, body) = choice(input);
    let (dialect, mut rng) =
        (DIALECTS[choice / 2 % DIALECTS.len()], fastrand::Rng::with_seed(choice as u64));
    let mut rest = body;
    let pieces = std::iter::from_fn(|| {
        let piece = rest.split_off(..rng.usize(1..=1 + choice / 10).min(rest.len()))?;
        (!piece.is_empty()).then(|| piece.to_vec())
    });
    let [whole, split] = [[ok(body)], [Turn::raw(200, pieces)]];
    let read = |script: &[Turn]| call(once(), dialect, choice % 2 == 0, script);

    assert_eq!(events(read(&whole)), events(read(&split)));
    let [(whole, failure), (split, split_failure)] = [&whole, &split].map(|s| bytes(read(s)));
    assert_eq!(failure, split_failure);
    assert!(body.starts_with(&whole) && body.starts_with(&split));
    assert!(failure.is_some() || whole.trim_ascii_end() == split.trim_ascii_end());
});
