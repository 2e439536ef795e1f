//! A spliced stream reads as one whole answer, with the text that its events gave. And whatever
//! the text and the cut, a model that obeys or starts over gives the exact text or a typed error.
#![no_main]

use tower_retry_hook::{
    Continuation, Delivery, Dialect, ErrorKind, ModelRetryLayer, testing::Turn,
};
use tower_retry_hook_fuzz::*;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (choice, bodies) = choice(input);
    let dialect = DIALECTS[choice / 2 % DIALECTS.len()];
    let script: Vec<_> = bodies.split(|byte| *byte == NEXT_ATTEMPT).take(3).map(ok).collect();
    let continuation = [Continuation::UserTurn, Continuation::Prefill][choice % 2];
    let layer = ModelRetryLayer::new().delivery(Delivery::Resume).continuation(continuation);
    let resume = || call(layer.clone().max_attempts(3), dialect, true, &script);

    let (heard, failure) = events(resume());
    let (spliced, _) = bytes(resume());
    if failure.is_none() {
        let (reread, failure) = events(call(once(), dialect, true, &[ok(&spliced)]));
        let spliced = String::from_utf8_lossy(&spliced);
        assert_eq!((text(&reread), failure), (text(&heard), None), "{spliced}");
    }
    check_seam(dialect, choice, &String::from_utf8_lossy(bodies));
});

/// The cut is at a place that the text's last byte chooses.
fn check_seam(dialect: Dialect, choice: usize, whole: &str) {
    let places: Vec<_> = whole.trim_end().char_indices().map(|(at, _)| at).collect();
    let Some(last) = whole.bytes().last().filter(|_| !places.is_empty()) else { return };
    let first = &whole[..places[usize::from(last) * 31 % places.len()]];
    if first.trim().is_empty() || dialect == Dialect::Interactions {
        return;
    }
    let pieces =
        first.split_whitespace().count() + usize::from(first.ends_with(char::is_whitespace));
    let model = if choice.is_multiple_of(2) { Turn::continues(whole) } else { Turn::answer(whole) };
    let script = [Turn::answer(first).cut_after(pieces), model];
    let layer = ModelRetryLayer::new().delivery(Delivery::Resume);
    match events(call(layer, dialect, true, &script)) {
        (events, None) => assert_eq!(text(&events), whole, "after {first:?}"),
        // Only a repeat too long to name can stop it.
        (_, failure) => assert!(
            failure == Some(ErrorKind::CannotResume) && first.len() > 4000,
            "after {first:?}"
        ),
    }
}
