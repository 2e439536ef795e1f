//! The configuration file: the library's settings, and the tables that only the gateway reads.

use std::{collections::BTreeMap, fs, ops::Range, path::Path};

use clap::Parser;
use serde::Deserialize;
use toml::{
    Spanned, Value,
    de::{DeTable, DeValue, Error, ValueDeserializer},
};
use tower::BoxError;
use tower_retry_hook::Config;

use super::args::Args;

/// The gateway's own flags that may stand in the file. `--inject` and `--unprotected` may not, so
/// that nobody leaves them on.
const OPTIONS: &str = "listen, upstream, drain_ms, require_json, raise_max_tokens, repetition_guard, \
    redis, root_certificate, max_buffered, allow_host, admin, client_timeout_ms, log_level, \
    log_file, log_json";

#[derive(Default)]
pub struct File {
    /// Each of the [`OPTIONS`] that it has, with the flag that says the same.
    pub options: Vec<(&'static str, String)>,
    /// The top-level settings, with the chosen agent's over them.
    pub config: Config,
    /// The fallbacks of that agent's own table, and nothing else.
    pub agents_fallbacks: Config,
    pub upstreams: BTreeMap<String, UpstreamTable>,
}

/// A table `[upstreams.NAME]`.
#[derive(Default)]
pub struct UpstreamTable {
    pub url: Option<String>,
    pub config: Config,
}

/// A mistake, and where it stands in the file.
struct Mistake(String, Option<Range<usize>>);

impl From<Error> for Mistake {
    fn from(error: Error) -> Self {
        Self(error.message().into(), error.span())
    }
}

impl File {
    pub fn read(path: &Path, agent: Option<&str>) -> Result<Self, BoxError> {
        let text =
            fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
        // toml's own report quotes the line, in which a key may have been pasted.
        let mut file = Self::parse(&text).map_err(|Mistake(message, span)| {
            let before = span.and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("{}, line {}: {message}", path.display(), before.matches('\n').count() + 1)
        })?;
        if let Some(agent) = agent {
            let none = Config::new().fallbacks([""; 0]);
            let own = file.config.clone().merge(&none).for_agent(agent)?.values().fallbacks;
            file.agents_fallbacks = Config::new().fallbacks(own.unwrap_or_default());
            file.config = file.config.for_agent(agent)?;
        }
        Ok(file)
    }

    fn parse(text: &str) -> Result<Self, Mistake> {
        let mut top = DeTable::parse(text)?.into_inner();
        let mut options = Vec::new();
        for (key, value) in OPTIONS.split(", ").filter_map(|key| Some((key, top.remove(key)?))) {
            options.extend(as_flags(key, value)?.into_iter().map(|flag| (key, flag)));
        }
        let mut upstreams = BTreeMap::new();
        if let Some(tables) = top.remove("upstreams") {
            let misshapen = || {
                Mistake(
                    "write each upstream as a table, `[upstreams.NAME]`".into(),
                    Some(tables.span()),
                )
            };
            for (name, table) in tables.get_ref().as_table().ok_or_else(misshapen)? {
                let mut table = table.get_ref().as_table().ok_or_else(misshapen)?.clone();
                let url = table
                    .remove("url")
                    .map(|url| String::deserialize(ValueDeserializer::from(url)))
                    .transpose()?;
                upstreams.insert(
                    name.get_ref().to_string(),
                    UpstreamTable { url, config: settings(&table, "url")? },
                );
            }
        }
        let config = settings(&top, &format!("upstreams, {OPTIONS}"))?;
        Ok(Self { options, config, upstreams, ..Self::default() })
    }
}

fn as_flags(key: &str, value: Spanned<DeValue<'_>>) -> Result<Vec<String>, Mistake> {
    let (flag, span) = (format!("--{}", key.replace('_', "-")), value.span());
    let with = |value: &Value| format!("{flag}={}", value.as_str().unwrap_or(&value.to_string()));
    let flags = match Value::deserialize(ValueDeserializer::from(value))? {
        Value::Boolean(is_on) => Vec::from_iter(is_on.then(|| flag.clone())),
        Value::Array(values) => values.iter().map(with).collect(),
        value => vec![with(&value)],
    };
    let words = ["", "--print-config"].into_iter().chain(flags.iter().map(String::as_str));
    let why = format!("`{key}` has a value that {flag} does not take (see --help)");
    Args::try_parse_from(words).map(|_| flags).map_err(|_| Mistake(why, Some(span)))
}

/// `others` names the keys that the table may have beside the library's.
fn settings(table: &DeTable<'_>, others: &str) -> Result<Config, Mistake> {
    read(table).map_err(|error| {
        let is_unknown = error.message().starts_with("unknown key");
        let more = if is_unknown { format!(", {others}") } else { String::new() };
        Mistake(format!("{}{more}", error.message()), first_mistake(table))
    })
}

fn read(table: &DeTable<'_>) -> Result<Config, Error> {
    Config::deserialize(ValueDeserializer::from(Spanned::new(0..0, DeValue::Table(table.clone()))))
}

/// The innermost key or entry that cannot be read alone. An error inside a list or an agent's table has
/// lost its own place.
fn first_mistake(table: &DeTable<'_>) -> Option<Range<usize>> {
    table.iter().find_map(|(key, value)| {
        let fails = |value: DeValue<'_>| {
            read(&DeTable::from_iter([(key.clone(), Spanned::new(0..0, value))])).is_err()
        };
        let inside = match value.get_ref() {
            whole if !fails(whole.clone()) => return None,
            DeValue::Array(entries) => {
                let mut alone = entries.iter().filter(|entry| {
                    fails(DeValue::Array([(*entry).clone()].into_iter().collect()))
                });
                alone.next().map(Spanned::span)
            }
            DeValue::Table(agents) => {
                agents.values().find_map(|agent| first_mistake(agent.get_ref().as_table()?))
            }
            _ => None,
        };
        inside.or(Some(key.span()))
    })
}
