use std::time::Duration;

use crate::base::{
    duration,
    setting::{self, ConfigError},
};

/// The variables that set the stall timeout, strongest first.
pub(crate) const VARIABLES: [&str; 2] = ["RETRY_STALL_TIMEOUT_MS", "PI_RETRY_STALL_TIMEOUT_MS"];

/// Reads the value of a timeout flag or variable called `setting`.
///
/// A bare number is milliseconds, and `90s` or `2m` work too. `0`, `off` and `false` disable the
/// timeout, which gives [`Duration::MAX`]. A blank value is unset, which gives `None`.
///
/// ```
/// use std::time::Duration;
/// use tower_retry_hook::stall::parse_timeout;
///
/// let flag = "--retry-stall-timeout-ms";
/// assert_eq!(parse_timeout(flag, "1500"), Ok(Some(Duration::from_millis(1500))));
/// assert_eq!(parse_timeout(flag, " OFF "), Ok(Some(Duration::MAX)));
/// assert!(parse_timeout(flag, "soon").unwrap_err().to_string().contains(flag));
/// ```
///
/// # Errors
///
/// For anything else.
pub fn parse_timeout(setting: &str, value: &str) -> Result<Option<Duration>, ConfigError> {
    if value.trim().is_empty() {
        return Ok(None);
    }
    if setting::is_off(value) {
        return Ok(Some(duration::NEVER));
    }
    let expected = "milliseconds, a duration such as `90s` or `2m`, or `0`, `off` or `false`";
    setting::duration(value, Some(duration::MILLISECOND))
        .map(|limit| Some(duration::timeout(limit)))
        .ok_or_else(|| ConfigError::invalid(setting, value, expected))
}
