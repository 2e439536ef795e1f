//! How long a server asks the caller to wait. Zero, negative or unreadable is no hint.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::DateTime;
use http::HeaderMap;

use crate::base::duration::{self, MILLISECOND, SECOND};

pub(super) fn in_headers(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
    let millis = |name| positive(duration::parse_number(header(name)?, MILLISECOND)?);
    let date = || httpdate::parse_http_date(header("retry-after")?).ok();
    millis("retry-after-ms")
        .or_else(|| millis("x-ms-retry-after-ms"))
        .or_else(|| {
            positive(duration::parse_number(header("retry-after")?.trim_end_matches('s'), SECOND)?)
        })
        .or_else(|| positive(date()?.duration_since(now).ok()?))
        .or_else(|| millis("x-amz-retry-after"))
}

/// The time until every empty bucket is full, from headers such as `x-ratelimit-reset-tokens`.
/// Their names are in lower case.
pub(super) fn refill(headers: &[(String, String)], now: SystemTime) -> Option<Duration> {
    let value = |name: &str| Some(headers.iter().find(|(other, _)| other == name)?.1.trim());
    let empty =
        headers.iter().filter(|(name, left)| name.contains("remaining") && left.trim() == "0");
    empty.filter_map(|(name, _)| until(value(&name.replace("remaining", "reset"))?, now)).max()
}

/// Reads a wait or an instant: `1.5`, `6m0s`, seconds or milliseconds since 1970, or RFC 3339.
pub(super) fn until(text: &str, now: SystemTime) -> Option<Duration> {
    const YEAR_2001: u64 = 1_000_000_000;
    let since_1970 = match duration::parse_number(text, SECOND) {
        Some(wait) if wait.as_secs() < YEAR_2001 => return positive(wait),
        Some(instant) if instant.as_secs() < 1000 * YEAR_2001 => instant,
        Some(instant) => instant / 1000,
        None => match duration::parse_prefix(text) {
            Some((wait, "")) => return positive(wait),
            _ => (DateTime::parse_from_rfc3339(text).ok()?.to_utc() - DateTime::UNIX_EPOCH)
                .to_std()
                .ok()?,
        },
    };
    positive(since_1970.checked_sub(now.duration_since(UNIX_EPOCH).ok()?)?)
}

/// Finds "try again in 2m32s" and the like in a lower-case message.
pub(super) fn in_message(message: &str) -> Option<Duration> {
    let leads = [
        "try again in ",
        "try again after ",
        "retry in ",
        "retry after ",
        "reset in ",
        "resets in ",
        "reset after ",
        "please wait ",
    ];
    let rests = leads.iter().flat_map(|lead| message.split(lead).skip(1));
    let in_chinese = || {
        let before = message.split_once("秒后")?.0.trim_end();
        let digits = before.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        positive(duration::parse_number(&before[digits.len()..], SECOND)?)
    };
    rests.into_iter().find_map(|rest| positive(duration::parse_prefix(rest)?.0)).or_else(in_chinese)
}

fn positive(wait: Duration) -> Option<Duration> {
    (!wait.is_zero()).then_some(wait)
}
