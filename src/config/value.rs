//! The kinds of value that a setting can have, and how each is read and written.

use std::{fmt, time::Duration};

use bytesize::ByteSize;
use serde::{
    Deserializer,
    de::{DeserializeSeed, Error, Visitor},
};

use crate::{
    base::{
        duration::{self, NEVER},
        setting::{self, ConfigError},
        text,
    },
    model::{Continuation, Delivery},
};

pub(super) enum Written {
    Switch(bool),
    Number(u32),
    Text(String),
}

pub(super) trait Kind {
    type Value;
    /// What a flag's help calls the value.
    const NAME: &str;
    const EXPECTED: &str;

    /// `bare` is the unit of a number that has none, if the setting's name gives one.
    fn read(text: &str, bare: Option<Duration>) -> Option<Self::Value>;

    fn write(value: Self::Value) -> Written;

    fn normalize(value: Self::Value) -> Self::Value {
        value
    }
}

pub(super) struct Switch;
pub(super) struct Count;
pub(super) struct CountLimit;
pub(super) struct Delay;
pub(super) struct TimeLimit;
pub(super) struct Timeout;
pub(super) struct Size;
pub(super) struct DeliveryName;
pub(super) struct ContinuationName;

impl Kind for Switch {
    type Value = bool;
    const NAME: &str = "BOOL";
    const EXPECTED: &str = "`true` or `false`";

    fn read(text: &str, bare: Option<Duration>) -> Option<bool> {
        let is = |words: [&str; 4]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
        let on = is(["true", "on", "yes", "1"]);
        (bare.is_none() && (on || is(["false", "off", "no", "0"]))).then_some(on)
    }

    fn write(on: bool) -> Written {
        Written::Switch(on)
    }
}

impl Kind for Count {
    type Value = u32;
    const NAME: &str = "N";
    const EXPECTED: &str = "a whole number, from 0";

    fn read(text: &str, bare: Option<Duration>) -> Option<u32> {
        text.trim().parse().ok().filter(|_| bare.is_none())
    }

    fn write(count: u32) -> Written {
        Written::Number(count)
    }
}

impl Kind for CountLimit {
    type Value = u32;
    const NAME: &str = "N";
    const EXPECTED: &str = "a whole number from 1, or `off`";

    fn read(text: &str, bare: Option<Duration>) -> Option<u32> {
        if setting::is_off(text) {
            Some(u32::MAX)
        } else {
            Count::read(text, bare).filter(|n| *n > 0)
        }
    }

    fn write(count: u32) -> Written {
        if count == u32::MAX { Written::Text("off".into()) } else { Written::Number(count) }
    }
}

impl Kind for Delay {
    type Value = Duration;
    const NAME: &str = "TIME";
    const EXPECTED: &str = TimeLimit::EXPECTED;

    fn read(text: &str, bare: Option<Duration>) -> Option<Duration> {
        if setting::is_off(text) { Some(Duration::ZERO) } else { setting::duration(text, bare) }
    }

    fn write(delay: Duration) -> Written {
        Written::Text(duration::format(delay))
    }
}

impl Kind for TimeLimit {
    type Value = Duration;
    const NAME: &str = "TIME";
    const EXPECTED: &str = "a duration such as `90s`, `1500ms` or `2 min`, or `off`";

    fn read(text: &str, bare: Option<Duration>) -> Option<Duration> {
        if setting::is_off(text) { Some(NEVER) } else { setting::duration(text, bare) }
    }

    fn write(limit: Duration) -> Written {
        if limit == NEVER { Written::Text("off".into()) } else { Delay::write(limit) }
    }
}

impl Kind for Timeout {
    type Value = Duration;
    const NAME: &str = "TIME";
    const EXPECTED: &str =
        "a duration such as `90s`, `1500ms` or `2 min`, or `0`, `off` or `false`";

    fn read(text: &str, bare: Option<Duration>) -> Option<Duration> {
        TimeLimit::read(text, bare)
    }

    fn write(limit: Duration) -> Written {
        TimeLimit::write(limit)
    }

    fn normalize(limit: Duration) -> Duration {
        duration::timeout(limit)
    }
}

impl Kind for Size {
    type Value = usize;
    const NAME: &str = "SIZE";
    const EXPECTED: &str = "a number of bytes, or a size such as `512 KiB` or `32 MiB`";

    fn read(text: &str, bare: Option<Duration>) -> Option<usize> {
        text.trim().parse::<ByteSize>().ok().filter(|_| bare.is_none())?.as_u64().try_into().ok()
    }

    /// In the largest unit that is exact, since `ByteSize` would round.
    fn write(bytes: usize) -> Written {
        let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
        let exact = units.into_iter().find(|(_, unit)| bytes > 0 && bytes.is_multiple_of(*unit));
        let (name, unit) = exact.unwrap_or(("B", 1));
        Written::Text(format!("{} {name}", bytes / unit))
    }
}

macro_rules! names {
    ($kind:ident, $type:ident, $expected:literal, $($name:literal => $variant:ident),*) => {
        impl Kind for $kind {
            type Value = $type;
            const NAME: &str = "MODE";
            const EXPECTED: &str = $expected;

            fn read(text: &str, _: Option<Duration>) -> Option<$type> {
                match text.trim().to_ascii_lowercase().replace('_', "-").as_str() {
                    $($name => Some($type::$variant),)*
                    _ => None,
                }
            }

            fn write(value: $type) -> Written {
                Written::Text(match value { $($type::$variant => $name),* }.into())
            }
        }
    };
}

names!(DeliveryName, Delivery, "`first-output`, `complete`, `restart` or `resume`",
    "first-output" => FirstOutput, "complete" => Complete, "restart" => Restart, "resume" => Resume);
names!(ContinuationName, Continuation, "`user-turn`, `prefill` or `vllm-prefill`",
    "user-turn" => UserTurn, "prefill" => Prefill, "vllm-prefill" => VllmPrefill);

/// A string, number or boolean under the given key, as text. Null is `None`.
pub(super) struct Scalar<'a>(pub(super) &'a str);

impl<'de> DeserializeSeed<'de> for Scalar<'_> {
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! as_text {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E: Error>(self, value: $type) -> Result<Self::Value, E> {
            Ok(Some(value.to_string()))
        })*
    };
}

impl Visitor<'_> for Scalar<'_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a single value for `{}`", self.0)
    }

    as_text!(visit_str: &str, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_bool: bool);

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}

/// The value under `key`, as [`Scalar`] reads it.
pub(super) fn as_text(key: &str, value: serde_json::Value) -> Result<Option<String>, ConfigError> {
    Scalar(key).deserialize(value).map_err(|error| ConfigError::new(error.to_string()))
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
