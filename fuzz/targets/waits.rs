//! No wait hint is zero or overflows a retry, and every accepted setting is read back as written.
#![no_main]

use std::time::Duration;

use tower_retry_hook::{Config, Dialect, ModelRetryLayer, stall::parse_timeout, testing::Turn};
use tower_retry_hook_fuzz::*;

const HEADERS: [&str; 3] = ["retry-after", "retry-after-ms", "x-amz-retry-after"];
const SETTINGS: [&str; 5] =
    ["backoff", "max_wait", "stall_timeout_ms", "call_timeout", "max_held_bytes"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (choice, text) = choice(input);
    let text = &*String::from_utf8_lossy(text);

    let mut config = Config::new();
    if config.set(SETTINGS[choice % SETTINGS.len()], text).is_ok() {
        let written = serde_json::to_string(&config).unwrap();
        assert_eq!(serde_json::from_str::<Config>(&written).unwrap(), config);
    }
    assert_ne!(parse_timeout("flag", text), Ok(Some(Duration::ZERO)));

    let details = serde_json::json!({"error": {"details": [{"retryDelay": text}]}});
    let turn = match HEADERS.get(choice % 7) {
        Some(name) if http::HeaderValue::from_str(text).is_ok() => {
            Turn::status(429).header(name, text)
        }
        _ if choice % 2 == 0 => Turn::raw(429, [details.to_string()]),
        _ => Turn::error(429, "", &format!("Try again in {text}")),
    };
    let layer = ModelRetryLayer::new().max_retries(1).config(&config).unwrap();
    let error =
        call(layer, Dialect::Chat, true, &[turn]).and_then(|r| r.into_result()).unwrap_err();
    checked(&error);
    assert_ne!(error.retry_after(), Some(Duration::ZERO));
});
