//! The providers behind the gateway, each with its own settings.

use std::collections::BTreeSet;

use http::Uri;
use toml::Table;
use tower::BoxError;
use tower_retry_hook::{Config, Delivery, ModelRetryLayer, config::Fallback};

use super::{
    bases::Base,
    file::{File, UpstreamTable},
    incoming,
    notice::say,
    settings::{self, NO_RESTART, RetryArgs},
    vendors::Vendor,
};

#[derive(Clone, Default)]
pub struct Upstream {
    /// Its path prefix, which is empty for `--upstream`.
    pub name: String,
    /// Without a slash at its end.
    pub url: String,
    pub config: Config,
    /// Under `run`, the base URL variable that it serves.
    pub base: Option<Base>,
    /// Under `run --intercept`, it is the host of a tunnel.
    pub is_intercepted: bool,
}

/// Stacks each upstream's settings: `shared`, its own table, the environment, the flags.
///
/// Top-level fallbacks belong to the `default` upstream. Named upstreams inherit them only if there
/// is no default. Those of an agent, a variable or a flag come after a table's own.
pub fn resolve(
    args: &RetryArgs,
    shared: &Config,
    default: Option<&str>,
    file: File,
) -> Result<Vec<Upstream>, BoxError> {
    let named = file.upstreams;
    let mut added = args.over(file.agents_fallbacks)?.values().fallbacks.unwrap_or_default();
    added.retain(|entry| !is_of_a_pool(entry) || named.len() == 1 && default.is_none());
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
            Some(own) => own
                .iter()
                .chain(added.iter().filter(|entry| !own.contains(entry)))
                .cloned()
                .collect(),
            None if default.is_some() => added.clone(),
            None => inherited_fallbacks(&common, count)?,
        };
        let config = args.over(shared.clone().merge(&own))?.fallbacks(chosen);
        upstreams.push(Upstream { name, url, config, ..Upstream::default() });
    }
    if let Some(url) = default {
        let url = base_url(url, "--upstream")?;
        upstreams.push(Upstream { url, config: common, ..Upstream::default() });
    }
    Ok(upstreams)
}

/// Whether its key goes to whichever upstream it serves.
fn is_of_a_pool(entry: &Fallback) -> bool {
    entry.api_key_env().is_some() && entry.url().is_none()
}

/// `config` for a host that no key in it was meant for.
pub fn without_pools(config: Config) -> Config {
    let fallbacks = config.values().fallbacks.unwrap_or_default();
    config.fallbacks(fallbacks.into_iter().filter(|entry| !is_of_a_pool(entry)))
}

fn inherited_fallbacks(common: &Config, upstreams: usize) -> Result<Vec<Fallback>, BoxError> {
    let fallbacks = common.values().fallbacks.unwrap_or_default();
    if upstreams > 1 && fallbacks.iter().any(is_of_a_pool) {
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
    /// How the user named it.
    pub fn title(&self) -> String {
        self.table().map_or("--upstream".into(), |name| format!("`[upstreams.{name}]`"))
    }

    pub fn table(&self) -> Option<&str> {
        let name = self.base.as_ref().map_or(&*self.name, |base| base.vendor.name);
        (!name.is_empty()).then_some(name)
    }

    /// The settings that will do nothing.
    pub fn warnings(&self) -> Vec<String> {
        let values = self.config.values();
        let mut warnings = Vec::new();
        if values.delivery == Some(Delivery::Restart) {
            warnings.push(format!("the delivery `restart` {NO_RESTART}"));
        }
        warnings.extend(self.unusable_fallback());
        warnings
    }

    /// Says so if a fallback's URL is in a dialect that this vendor's clients do not speak.
    fn unusable_fallback(&self) -> Option<String> {
        let vendor = Vendor::at(&self.url).or(Vendor::named(&self.name))?;
        let fallbacks = self.config.values().fallbacks?;
        let mut dialects =
            fallbacks.iter().filter_map(|entry| incoming::dialect_at(&entry.url()?.parse().ok()?));
        let other = dialects.find(|dialect| !vendor.dialects.contains(dialect))?;
        let (title, usual) = (self.title(), vendor.dialects[0]);
        Some(format!(
            "{title} has a fallback in the dialect {other:?}, which a call in {usual:?} will skip: the gateway does not translate"
        ))
    }

    /// Whether a fallback has a key of the gateway's, in a variable or perhaps in its URL.
    pub fn has_keys(&self) -> bool {
        let has_a_key = |entry: &Fallback| {
            entry.api_key_env().is_some() || entry.url().is_some_and(|url| url.contains(['?', '@']))
        };
        self.config.values().fallbacks.iter().flatten().any(has_a_key)
    }
}

/// Says once what will do nothing.
pub fn warn(upstreams: &[Upstream]) {
    BTreeSet::from_iter(upstreams.iter().flat_map(Upstream::warnings))
        .iter()
        .for_each(|why| say(why));
}

/// Prints the `common` settings, and then each named upstream's. It fails on a fallback that looks unusable.
pub fn print(common: Config, upstreams: &[Upstream]) -> Result<(), BoxError> {
    ModelRetryLayer::<()>::new().config(&common)?;
    settings::print("# The settings in force.", Table::try_from(common.with_defaults())?)?;
    for Upstream { name, url, config, .. } in
        upstreams.iter().filter(|upstream| !upstream.name.is_empty())
    {
        let mut table = Table::try_from(config.clone().with_defaults())?;
        table.retain(|key, _| key != "version" && key != "agents");
        table.insert("url".into(), url.as_str().into());
        settings::print(&format!("\n[upstreams.{name}]"), table)?;
    }
    upstreams.iter().find_map(Upstream::unusable_fallback).map_or(Ok(()), |why| Err(why.into()))
}
