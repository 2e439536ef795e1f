//! How long a server asks the caller to wait. Zero, negative or unreadable is no hint.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

use crate::base::duration::{self, MILLISECOND, SECOND};

pub(super) fn in_headers(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
    let date = |name| httpdate::parse_http_date(header(name)?).ok();
    let millis = |name| positive(duration::parse_number(header(name)?, MILLISECOND)?);
    // The server's own clock is the better one to measure its dates by.
    let until = || positive(date("retry-after")?.duration_since(date("date").unwrap_or(now)).ok()?);
    millis("retry-after-ms")
        .or_else(|| in_seconds(header("retry-after")?))
        .or_else(until)
        .or_else(|| millis("x-amz-retry-after"))
}

/// Reads `1.5` or `1.5s`.
pub(super) fn in_seconds(text: &str) -> Option<Duration> {
    positive(duration::parse_number(text.strip_suffix('s').unwrap_or(text), SECOND)?)
}

/// Finds "try again in 2m32s" and the like in a lower-case message.
pub(super) fn in_message(message: &str) -> Option<Duration> {
    ["try again in ", "try again after ", "retry in ", "retry after "]
        .iter()
        .flat_map(|lead| message.split(lead).skip(1))
        .find_map(|rest| positive(duration::parse_prefix(rest)?.0))
}

fn positive(wait: Duration) -> Option<Duration> {
    (!wait.is_zero()).then_some(wait)
}
