//! The kinds of value that a setting can have, and how each is read and written.

use std::{convert::identity, time::Duration};

use bytesize::ByteSize;
use serde_json::Value;

use crate::{
    base::{
        duration::{self, NEVER},
        setting::{self, ConfigError, is_off},
        text,
    },
    model::{Continuation, Delivery},
};

pub(super) struct Kind<T> {
    /// What a flag's help calls the value.
    pub(super) name: &'static str,
    pub(super) expected: &'static str,
    /// The duration is the unit of a number that has none, if the setting's name gives one.
    pub(super) read: fn(&str, Option<Duration>) -> Option<T>,
    pub(super) write: fn(T) -> Value,
    pub(super) normalize: fn(T) -> T,
}

pub(super) const SWITCH: Kind<bool> = Kind {
    name: "BOOL",
    expected: "`true` or `false`",
    read: |text, bare| {
        let is = |words: [&str; 4]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
        let on = is(["true", "on", "yes", "1"]);
        (bare.is_none() && (on || is(["false", "off", "no", "0"]))).then_some(on)
    },
    write: Value::from,
    normalize: identity,
};

pub(super) const COUNT: Kind<u32> = Kind {
    name: "N",
    expected: "a whole number, from 0",
    read: |text, bare| text.trim().parse().ok().filter(|_| bare.is_none()),
    write: Value::from,
    normalize: identity,
};

pub(super) const COUNT_LIMIT: Kind<u32> = Kind {
    expected: "a whole number from 1, or `off`",
    read: |text, bare| {
        is_off(text).then_some(u32::MAX).or((COUNT.read)(text, bare).filter(|n| *n > 0))
    },
    write: |count| if count == u32::MAX { "off".into() } else { count.into() },
    ..COUNT
};

pub(super) const TIME_LIMIT: Kind<Duration> = Kind {
    name: "TIME",
    expected: "a duration such as `90s`, `1500ms` or `2 min`, or `off`",
    read: |text, bare| is_off(text).then_some(NEVER).or(setting::duration(text, bare)),
    write: |limit| if limit == NEVER { "off".into() } else { duration::format(limit).into() },
    normalize: identity,
};

pub(super) const DELAY: Kind<Duration> = Kind {
    read: |text, bare| is_off(text).then_some(Duration::ZERO).or(setting::duration(text, bare)),
    write: |delay| duration::format(delay).into(),
    ..TIME_LIMIT
};

pub(super) const TIMEOUT: Kind<Duration> = Kind {
    expected: "a duration such as `90s`, `1500ms` or `2 min`, or `0`, `off` or `false`",
    normalize: duration::timeout,
    ..TIME_LIMIT
};

pub(super) const SIZE: Kind<usize> = Kind {
    name: "SIZE",
    expected: "a number of bytes, or a size such as `512 KiB` or `32 MiB`",
    read: |text, bare| {
        text.trim().parse::<ByteSize>().ok().filter(|_| bare.is_none())?.as_u64().try_into().ok()
    },
    // In the largest unit that is exact, since `ByteSize` would round.
    write: |bytes| {
        let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
        let exact = units.into_iter().find(|(_, unit)| bytes > 0 && bytes.is_multiple_of(*unit));
        let (name, unit) = exact.unwrap_or(("B", 1));
        format!("{} {name}", bytes / unit).into()
    },
    normalize: identity,
};

macro_rules! modes {
    ($kind:ident, $type:ident, $expected:literal, $($name:literal => $variant:ident),*) => {
        pub(super) const $kind: Kind<$type> = Kind {
            name: "MODE",
            expected: $expected,
            read: |text, _| match text.trim().to_ascii_lowercase().replace('_', "-").as_str() {
                $($name => Some($type::$variant),)*
                _ => None,
            },
            write: |value| match value { $($type::$variant => $name),* }.into(),
            normalize: identity,
        };
    };
}

modes!(DELIVERY, Delivery, "`first-output`, `complete`, `restart` or `resume`",
    "first-output" => FirstOutput, "complete" => Complete, "restart" => Restart, "resume" => Resume);
modes!(CONTINUATION, Continuation, "`user-turn`, `prefill` or `vllm-prefill`",
    "user-turn" => UserTurn, "prefill" => Prefill, "vllm-prefill" => VllmPrefill);

/// A string, number or boolean under the given key, as text. Null is `None`.
pub(super) fn as_text(key: &str, value: Value) -> Result<Option<String>, ConfigError> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        Value::Bool(on) => Ok(Some(on.to_string())),
        // `4.0` is a whole number, which a float's own `Display` shows as such.
        Value::Number(n) => {
            Ok(Some(n.as_f64().filter(|_| n.is_f64()).map_or(n.to_string(), |n| n.to_string())))
        }
        _ => Err(ConfigError::new(format!("expected a single value for `{key}`"))),
    }
}

/// The one of `fields` that `key` names.
pub(super) fn known_field(key: &str, fields: &[&'static str]) -> Result<&'static str, ConfigError> {
    fields.iter().copied().find(|field| *field == key).ok_or_else(|| {
        let key = text::printable(key);
        ConfigError::new(format!(
            "unknown field `{key}`: expected one of `{}`",
            fields.join("`, `")
        ))
    })
}
