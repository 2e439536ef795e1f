//! The settings of retries, from the file, the environment and the flags.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use http::Uri;
use tower::BoxError;
use tower_retry_hook::{Config, Delivery, ModelRequest, ModelRetryLayer};

use super::{file::File, flags};

pub const NO_RESTART: &str =
    "does nothing here, since bytes cannot say that they start over: use `complete` or `resume`";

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
    pub fn read_file(&self) -> Result<File, BoxError> {
        self.config
            .as_deref()
            .map_or(Ok(File::default()), |path| File::read(path, self.agent.as_deref()))
    }

    /// `config`, with the environment over it, and the flags over that.
    pub fn over(&self, config: Config) -> Result<Config, BoxError> {
        let mut config = config.merge(&Config::from_env()?);
        for (flag, value) in &self.flags.0 {
            config.set(flag, value)?;
            if flag == "--delivery" && config.values().delivery == Some(Delivery::Restart) {
                return Err(format!("--delivery restart {NO_RESTART}").into());
            }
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
