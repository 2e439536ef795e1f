//! A spliced stream reads as one whole answer, with the text that its events gave.
#![no_main]

use tower_retry_hook::{Continuation, Delivery, ModelRetryLayer};
use tower_retry_hook_fuzz::*;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (choice, bodies) = choice(input);
    let dialect = DIALECTS[choice / 2 % 5];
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
});
