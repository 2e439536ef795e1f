//! Durations as people and providers write them. All arithmetic saturates.

use std::time::Duration;

use tokio::time::Instant;

/// A limit that never expires.
pub(crate) const NEVER: Duration = Duration::MAX;
pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// `start + wait`, kept within the range that every platform's clock can hold.
#[inline]
pub(crate) fn after(start: Instant, wait: Duration) -> Instant {
    const THIRTY_YEARS: Duration = Duration::from_secs(30 * 365 * 86_400);
    start + wait.min(THIRTY_YEARS)
}

/// A timeout of zero means no timeout.
pub(crate) const fn timeout(limit: Duration) -> Duration {
    if limit.is_zero() { NEVER } else { limit }
}

pub(crate) fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

/// Reads a bare decimal number, such as `1.5`, as a count of `unit`.
pub(crate) fn parse_number(text: &str, unit: Duration) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
    if digits.peek().is_none() || !digits.all(|b| b.is_ascii_digit()) {
        return None;
    }
    let value = |digits: &str| {
        digits.bytes().fold(0u128, |n, b| n.saturating_mul(10).saturating_add((b - b'0').into()))
    };
    let fraction = &fraction[..fraction.len().min(18)];
    let nanos = value(whole)
        .saturating_mul(unit.as_nanos())
        .saturating_add(value(fraction) * unit.as_nanos() / 10u128.pow(fraction.len() as u32));
    let seconds = u64::try_from(nanos / 1_000_000_000);
    Some(seconds.map_or(Duration::MAX, |s| Duration::new(s, (nanos % 1_000_000_000) as u32)))
}

/// Reads `2m32.5s` or `7 seconds` from the start of lower-case `text`, and returns the rest.
pub(crate) fn parse_prefix(mut text: &str) -> Option<(Duration, &str)> {
    let mut total = None;
    while let Some((term, rest)) = parse_term(text.trim_start()) {
        total = Some(term.saturating_add(total.unwrap_or_default()));
        text = rest;
    }
    Some((total?, text))
}

fn parse_term(text: &str) -> Option<(Duration, &str)> {
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
    let unit = match unit {
        "ms" | "msec" | "millis" | "millisecond" | "milliseconds" => MILLISECOND,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "m" | "min" | "mins" | "minute" | "minutes" => SECOND * 60,
        "h" | "hr" | "hrs" | "hour" | "hours" => SECOND * 3600,
        "d" | "day" | "days" => SECOND * 86_400,
        _ => return None,
    };
    Some((parse_number(number, unit)?, rest))
}

/// Writes a duration in a form that [`parse_prefix`] reads back exactly.
pub(crate) fn format(duration: Duration) -> String {
    if duration.subsec_nanos() == 0 {
        return format!("{}s", duration.as_secs());
    }
    let exact = format!("{}.{:06}", duration.as_millis(), duration.subsec_nanos() % 1_000_000);
    format!("{}ms", exact.trim_end_matches('0').trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compound_units_add_up_and_leave_the_rest() {
        let read = parse_prefix("1h37m47.424s. visit");
        assert_eq!(read, Some((Duration::from_millis(5_867_424), ". visit")));
    }

    #[test]
    fn huge_numbers_saturate() {
        assert_eq!(parse_number(&"9".repeat(400), SECOND), Some(Duration::MAX));
        assert_eq!(scale(Duration::MAX, 1.5), Duration::MAX);
    }

    #[test]
    fn every_formatted_duration_reads_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let duration = Duration::new(rng.u64(..) >> rng.u32(..64), rng.u32(..1_000_000_000));
            assert_eq!(parse_prefix(&format(duration)), Some((duration, "")));
        }
    }
}
