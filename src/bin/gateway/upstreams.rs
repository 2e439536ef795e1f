//! The providers behind the gateway, each with its own settings.

use std::collections::BTreeMap;

use http::Uri;
use serde::{Deserialize, de::Error};
use toml::{
    Table,
    de::{DeTable, DeValue, ValueDeserializer},
};
use tower::BoxError;
use tower_retry_hook::{Config, config::Fallback};

use super::{
    bases::Base,
    settings::{self, RetryArgs},
};

#[derive(Clone)]
pub struct Upstream {
    /// Its path prefix, which is empty for `--upstream`.
    pub name: String,
    /// Without a slash at its end.
    pub url: String,
    pub config: Config,
    /// Under `run`, the base URL variable that it serves.
    pub base: Option<Base>,
}

/// A table `[upstreams.NAME]` of the file.
#[derive(Default)]
pub struct UpstreamTable {
    pub url: Option<String>,
    config: Config,
}

/// The file's top-level settings, and its upstreams.
pub fn read(args: &RetryArgs) -> Result<(Config, BTreeMap<String, UpstreamTable>), BoxError> {
    let mut named = BTreeMap::new();
    let config = args.read_file(|file| take_upstreams(file, &mut named))?;
    Ok((config, named))
}

fn take_upstreams(
    file: &mut DeTable<'_>,
    named: &mut BTreeMap<String, UpstreamTable>,
) -> Result<(), toml::de::Error> {
    let Some(upstreams) = file.remove("upstreams") else { return Ok(()) };
    let DeValue::Table(upstreams) = upstreams.into_inner() else {
        return Err(Error::custom("write each upstream as a table, `[upstreams.NAME]`"));
    };
    for (name, mut table) in upstreams {
        let url = match table.get_mut() {
            DeValue::Table(table) => table.remove("url"),
            _ => None,
        };
        let url = url.map(|url| String::deserialize(ValueDeserializer::from(url))).transpose()?;
        let config = Config::deserialize(ValueDeserializer::from(table))?;
        named.insert(name.into_inner().into_owned(), UpstreamTable { url, config });
    }
    Ok(())
}

/// Stacks each upstream's settings: `shared`, its own table, the environment, the flags.
///
/// Top-level fallbacks belong to the `default` upstream. Named upstreams inherit them only if there
/// is no default.
pub fn resolve(
    args: &RetryArgs,
    shared: &Config,
    default: Option<&str>,
    named: BTreeMap<String, UpstreamTable>,
) -> Result<Vec<Upstream>, BoxError> {
    let common = args.over(shared.clone())?;
    let count = named.len();
    let mut upstreams = Vec::new();
    for (name, UpstreamTable { url, config: own }) in named {
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            let why = "is a step of a path, so it takes only letters, digits, `-` and `_`";
            return Err(format!("the upstream's name {name:?} {why}").into());
        }
        let url = base_url(&url.unwrap_or_default(), &format!("`url` in `[upstreams.{name}]`"))?;
        let chosen = match own.values().fallbacks {
            Some(own) => own,
            None if default.is_some() => Vec::new(),
            None => inherited_fallbacks(&common, count)?,
        };
        let config = args.over(shared.clone().merge(&own))?.fallbacks(chosen);
        upstreams.push(Upstream { name, url, config, base: None });
    }
    if let Some(url) = default {
        upstreams.push(Upstream {
            name: String::new(),
            url: base_url(url, "--upstream")?,
            config: common,
            base: None,
        });
    }
    Ok(upstreams)
}

fn inherited_fallbacks(common: &Config, upstreams: usize) -> Result<Vec<Fallback>, BoxError> {
    let fallbacks = common.values().fallbacks.unwrap_or_default();
    let goes_to_each = |entry: &Fallback| entry.api_key_env().is_some() && entry.url().is_none();
    if upstreams > 1 && fallbacks.iter().any(goes_to_each) {
        let fix = "move `fallbacks` into its provider's `[upstreams.NAME]`";
        return Err(format!("a fallback's key would be sent to every upstream: {fix}").into());
    }
    Ok(fallbacks)
}

/// The error leaves the URL out, since it may hold a key.
fn base_url(url: &str, setting: &str) -> Result<String, String> {
    let is_base =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none();
    let url = url.trim().parse().ok().filter(is_base);
    let url =
        url.ok_or_else(|| format!("{setting} must be an http or https URL without a query"))?;
    Ok(url.to_string().trim_end_matches('/').to_owned())
}

impl Upstream {
    /// Whether a fallback has a key of the gateway's, in a variable or perhaps in its URL.
    pub fn has_keys(&self) -> bool {
        let has_a_key = |entry: &Fallback| {
            entry.api_key_env().is_some() || entry.url().is_some_and(|url| url.contains(['?', '@']))
        };
        self.config.values().fallbacks.iter().flatten().any(has_a_key)
    }
}

/// Prints the `common` settings, and then each named upstream's.
pub fn print(common: Config, upstreams: &[Upstream]) -> Result<(), BoxError> {
    settings::print_config(common)?;
    for Upstream { name, url, config, .. } in
        upstreams.iter().filter(|upstream| !upstream.name.is_empty())
    {
        let mut table = Table::try_from(config.clone().with_defaults())?;
        table.retain(|key, _| key != "version" && key != "agents");
        table.insert("url".into(), url.as_str().into());
        let file = BTreeMap::from([("upstreams", BTreeMap::from([(name, table)]))]);
        settings::print_toml(&format!("\n{}", toml::to_string(&file)?))?;
    }
    Ok(())
}
