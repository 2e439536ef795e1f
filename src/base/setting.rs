//! Reads the values of flags, variables and configuration keys.

use std::{env, error::Error, fmt, time::Duration};

use super::{duration, text};

/// A setting that could not be read. It names the setting and what is accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    message: String,
}

impl ConfigError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }

    pub(crate) fn invalid(setting: &str, value: &str, expected: &str) -> Self {
        let value = text::printable(value);
        Self::new(format!("invalid value `{value}` for `{setting}`: expected {expected}"))
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ConfigError {}

/// Reads a duration. A number with no unit is in units of `bare`. If `bare` is `None`, such a
/// number is rejected unless it is zero.
pub(crate) fn duration(value: &str, bare: Option<Duration>) -> Option<Duration> {
    let value = value.trim().to_lowercase();
    match (duration::parse_number(&value, bare.unwrap_or(duration::SECOND)), bare) {
        (Some(number), Some(_)) => Some(number),
        (Some(number), None) => number.is_zero().then_some(number),
        (None, _) => {
            duration::parse_prefix(&value).filter(|(_, rest)| rest.is_empty()).map(|p| p.0)
        }
    }
}

/// Whether `value` switches its setting off.
pub(crate) fn is_off(value: &str) -> bool {
    ["off", "false"].iter().any(|word| value.trim().eq_ignore_ascii_case(word))
}

/// The value of an environment variable. Blank counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().into_owned();
    (!value.trim().is_empty()).then_some(value)
}
