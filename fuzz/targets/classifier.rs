//! Any body under an error status is a failure fit for a log, and is handed over whole.
#![no_main]

use tower_retry_hook::{Dialect, testing::Turn};
use tower_retry_hook_fuzz::*;

const STATUSES: [u16; 12] = [400, 401, 402, 403, 404, 408, 413, 422, 429, 500, 503, 529];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (choice, body) = choice(input);
    let turn = Turn::raw(STATUSES[choice % STATUSES.len()], [body.to_vec()]);
    let (handed_over, failure) = bytes(call(once(), Dialect::Chat, true, &[turn]));
    assert!(failure.is_some() && handed_over == body);
});
