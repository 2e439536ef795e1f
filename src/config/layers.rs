//! Stacks configurations, and reads them from variables and flags.

use super::{Config, Fallback, keys::KEYS};
use crate::{
    base::{
        duration::MILLISECOND,
        setting::{self, ConfigError},
        text,
    },
    stall,
};

impl Config {
    /// A configuration that sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the fallbacks: models' names, or those that another configuration's
    /// [`values`](Self::values) has.
    pub fn fallbacks(self, fallbacks: impl IntoIterator<Item: Into<Fallback>>) -> Self {
        Self { fallbacks: Some(fallbacks.into_iter().map(Into::into).collect()), ..self }
    }

    /// This configuration, with whatever `over` sets in place of its own. The rules of `over` come
    /// before its own.
    pub fn merge(mut self, over: &Self) -> Self {
        if over.stall_timeout.is_some() {
            self.first_response_timeout = None;
            self.plain_response_timeout = None;
            self.gap_timeout = None;
            self.thinking_gap_timeout = None;
        }
        self.overlay(over);
        self.fallbacks = over.fallbacks.clone().or(self.fallbacks);
        self.rules.retain(|rule| !over.rules.contains(rule));
        self.rules.splice(..0, over.rules.iter().cloned());
        for (name, agent) in &over.agents {
            let merged = self.agents.remove(name).unwrap_or_default().merge(agent);
            self.agents.insert(name.clone(), merged);
        }
        self
    }

    /// The top-level settings, with those of the table `agents.<name>` over them.
    ///
    /// # Errors
    ///
    /// If there is no such agent.
    pub fn for_agent(&self, name: &str) -> Result<Self, ConfigError> {
        let Some(agent) = self.agents.get(name) else {
            let known: Vec<_> = self.agents.keys().collect();
            return Err(ConfigError::new(format!(
                "no agent {name:?} in `agents`, which has {known:?}"
            )));
        };
        Ok(Self { agents: Default::default(), ..self.clone() }.merge(agent))
    }

    /// Reads the environment. Each key has a variable, such as `RETRY_MAX_RETRIES`, and each
    /// duration also has one in milliseconds, such as `RETRY_STALL_TIMEOUT_MS`, which outranks it.
    /// `PI_RETRY_STALL_TIMEOUT_MS` is the last resort for the stall timeout. Blank is unset.
    ///
    /// # Errors
    ///
    /// If a variable has a bad value.
    pub fn from_env() -> Result<Self, ConfigError> {
        let mut config = Self::new();
        // The stall timeout comes first, since it clears the four clocks that it stands for.
        let others = KEYS.iter().filter(|key| **key != "stall_timeout");
        for key in ["stall_timeout", "fallbacks"].iter().chain(others) {
            let name = format!("RETRY_{}", key.trim_start_matches("retry_").to_ascii_uppercase());
            let last_resort = (*key == "stall_timeout").then(|| stall::VARIABLES[1].to_owned());
            let mut names = [format!("{name}_MS"), name].into_iter().chain(last_resort);
            if let Some((name, value)) =
                names.find_map(|name| setting::variable(&name).map(|value| (name, value)))
            {
                config.set(&name, &value)?;
            }
        }
        Ok(config)
    }

    /// Sets one key from text, as given in a flag. A blank value changes nothing.
    ///
    /// `name` is the key, perhaps spelled as a flag or variable: `--retry-stall-timeout-ms` sets
    /// `stall_timeout`. With `ms` at its end, a bare number is milliseconds. `fallbacks` takes
    /// models, separated by commas.
    ///
    /// # Errors
    ///
    /// If the key is unknown or the value is bad. The error names `name`, and nothing is changed.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let spelled = name.trim_start_matches('-').replace('-', "_").to_ascii_lowercase();
        let (key, bare) =
            spelled.strip_suffix("_ms").map_or((&*spelled, None), |key| (key, Some(MILLISECOND)));
        let unprefixed = key.strip_prefix("pi_retry_").or(key.strip_prefix("retry_"));
        let key = unprefixed.filter(|_| !KEYS.contains(&key)).unwrap_or(key);

        let mut one = Self::new();
        match one.read(key, value, bare) {
            None if key != "fallbacks" => return Err(unknown_key(name)),
            _ if value.trim().is_empty() => return Ok(()),
            None => one.fallbacks = Some(Fallback::models(value)?),
            Some(read) => read.map_err(|expected| {
                let unit = if bare.is_some() { "milliseconds, or " } else { "" };
                ConfigError::invalid(name, value, &format!("{unit}{expected}"))
            })?,
        }
        *self = std::mem::take(self).merge(&one);
        Ok(())
    }
}

pub(super) fn unknown_key(key: &str) -> ConfigError {
    let key = text::printable(key);
    let known = KEYS.join(", ");
    ConfigError::new(format!(
        "unknown key `{key}`: expected one of {known}, fallbacks, rules, agents"
    ))
}
