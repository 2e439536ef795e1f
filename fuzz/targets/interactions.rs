#![no_main]

use tower_retry_hook::Dialect;

libfuzzer_sys::fuzz_target!(|input: &[u8]| tower_retry_hook_fuzz::check_dialect(
    Dialect::Interactions,
    input
));
