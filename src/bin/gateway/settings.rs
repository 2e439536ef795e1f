//! The configuration flags that the gateway shares with the `chat` example.

#[path = "flags.rs"]
mod flags;

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use http::Uri;
use serde::Deserialize;
use toml::de::DeTable;
use tower::BoxError;
use tower_retry_hook::{Config, ModelRequest, ModelRetryLayer};

#[derive(clap::Args)]
#[command(next_help_heading = "Retries")]
pub struct RetryArgs {
    /// Settings for the project and its agents; see examples/retry.toml
    #[arg(long, value_name = "FILE.toml")]
    config: Option<PathBuf>,
    /// Apply the table [agents.NAME] of that file too
    #[arg(long, value_name = "NAME", requires = "config")]
    agent: Option<String>,
    /// Print the settings in force, and exit
    #[arg(long)]
    pub print_config: bool,
    /// A model to move on to, for every model or for those that match FOR; may be repeated
    #[arg(long, value_name = "[FOR=]NAME")]
    fallback_model: Vec<String>,
    #[command(flatten)]
    flags: flags::Flags,
}

impl RetryArgs {
    /// The file's settings and its agent's. First, `take` may remove tables that are not settings.
    pub fn read_file(
        &self,
        take: impl FnOnce(&mut DeTable<'_>) -> Result<(), toml::de::Error>,
    ) -> Result<Config, BoxError> {
        let Some(path) = &self.config else { return Ok(Config::new()) };
        let text =
            fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
        let file = DeTable::parse(&text).and_then(|mut table| {
            take(table.get_mut())?;
            Config::deserialize(toml::Deserializer::from(table))
        });
        // toml's own report quotes the line, in which a key may have been pasted.
        let file = file.map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            format!("{}, line {line}: {}", path.display(), error.message())
        })?;
        Ok(match &self.agent {
            Some(agent) => file.for_agent(agent)?,
            None => file,
        })
    }

    /// `config`, with the environment over it, and the flags over that.
    pub fn over(&self, config: Config) -> Result<Config, BoxError> {
        let mut config = config.merge(&Config::from_env()?);
        for (flag, value) in &self.flags.0 {
            config.set(flag, value)?;
        }
        config.set("fallbacks", &self.fallback_model.join(","))?;
        Ok(config)
    }
}

/// Fails, as a start would, on a fallback that cannot be used.
pub fn print_config(config: Config) -> Result<(), BoxError> {
    ModelRetryLayer::<()>::new().config(&config)?;
    print_toml(&toml::to_string(&config.with_defaults())?)
}

/// Prints it without credentials.
pub fn print_toml(text: &str) -> Result<(), BoxError> {
    let mut shown = String::new();
    for line in text.lines() {
        shown += &match line.strip_prefix("url = ") {
            Some(url) => {
                format!("url = \"{}\"\n", without_credentials(url.trim_matches(['"', '\''])))
            }
            None => format!("{line}\n"),
        };
    }
    Ok(io::stdout().write_all(without_keys(&shown).as_bytes())?)
}

fn without_credentials(url: &str) -> String {
    let Ok(url) = url.parse::<Uri>() else { return "[redacted]".into() };
    let (user, host) = user_and_host(&url);
    let user = if user.is_empty() { "" } else { "[redacted]@" };
    let query = if url.query().is_some() { "?[redacted]" } else { "" };
    format!("{}://{user}{host}{}{query}", url.scheme_str().unwrap_or_default(), url.path())
}

/// The user's name and password with their `@`, which may be empty, and the host with its port.
pub fn user_and_host(url: &Uri) -> (&str, &str) {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    authority.split_at(authority.rfind('@').map_or(0, |at| at + 1))
}

fn without_keys(text: &str) -> String {
    ModelRequest::from(http::Request::new("")).redact(text)
}

/// Shows an error with `Display`, where returning it from `main` would use `Debug`.
pub fn report(result: Result<(), BoxError>) -> ExitCode {
    result
        .inspect_err(|error| {
            drop(writeln!(io::stderr(), "error: {}", without_keys(&error.to_string())))
        })
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
