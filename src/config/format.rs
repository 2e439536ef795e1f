//! The stored form of a [`Config`], in any self-describing serde format.
//!
//! It is written by hand so that every error names its key, whatever the format.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeSeed, Error, MapAccess, Visitor},
    ser::SerializeMap,
};
use serde_json::Value;

use super::{Config, keys::KEYS, layers::unknown_key, value::as_text};
use crate::base::setting::ConfigError;

/// The format's version, which a file may state. Later releases keep reading it.
const VERSION: u32 = 1;

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Table)
    }
}

struct Table;

impl<'de> Visitor<'de> for Table {
    type Value = Config;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of retry settings")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Config, M::Error> {
        let mut config = Config::new();
        while let Some(key) = map.next_key::<String>()? {
            let within = |error: M::Error| {
                Error::custom(format_args!("in `{key}`: {}", error.to_string().trim_end()))
            };
            match key.as_str() {
                "fallbacks" => config.fallbacks = map.next_value().map_err(within)?,
                "rules" => {
                    config.rules =
                        map.next_value::<Option<_>>().map_err(within)?.unwrap_or_default()
                }
                "agents" => config.agents = map.next_value().map_err(within).and_then(flat)?,
                _ => map.next_value_seed(Setting { key: &key, config: &mut config })?,
            }
        }
        Ok(config)
    }
}

fn flat<E: Error>(agents: BTreeMap<String, Config>) -> Result<BTreeMap<String, Config>, E> {
    match agents.iter().find(|(_, agent)| !agent.agents.is_empty()) {
        Some((name, _)) => {
            Err(E::custom(format_args!("the agent {name:?} cannot have `agents` of its own")))
        }
        None => Ok(agents),
    }
}

/// Reads one value into the configuration. It is a seed so that the format can report the line of a
/// bad value.
struct Setting<'a> {
    key: &'a str,
    config: &'a mut Config,
}

impl<'de> DeserializeSeed<'de> for Setting<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let Self { key, config } = self;
        if key != "version" && !KEYS.contains(&key) {
            return Err(Error::custom(unknown_key(key)));
        }
        let text = as_text(key, Value::deserialize(deserializer)?).map_err(Error::custom)?;
        let Some(text) = text else { return Ok(()) };
        let read = match config.read(key, &text, None) {
            Some(read) => read,
            None if text == VERSION.to_string() => Ok(()),
            None => Err("1, the only version that this release reads"),
        };
        read.map_err(|expected| Error::custom(ConfigError::invalid(key, &text, expected)))
    }
}

impl Serialize for Config {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("version", &VERSION)?;
        self.entries().try_for_each(|(key, value)| map.serialize_entry(key, &value))?;
        self.fallbacks.iter().try_for_each(|all| map.serialize_entry("fallbacks", all))?;
        if !self.rules.is_empty() {
            map.serialize_entry("rules", &self.rules)?;
        }
        if !self.agents.is_empty() {
            map.serialize_entry("agents", &self.agents)?;
        }
        map.end()
    }
}
