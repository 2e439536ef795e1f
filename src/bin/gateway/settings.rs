//! The settings of retries, from the file, the environment and the flags.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use http::Uri;
use toml::{Table, Value};
use tower::BoxError;
use tower_retry_hook::{Config, Delivery, ModelRequest};

use super::{file::File, flags};

pub const NO_RESTART: &str =
    "does nothing here, since bytes cannot say that they start over: use `complete` or `resume`";

#[derive(clap::Args)]
pub struct RetryArgs {
    /// Read settings and options from this file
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

/// Prints `table` without credentials, beginning with what differs from the library's defaults.
pub fn print(heading: &str, table: Table) -> Result<(), BoxError> {
    let usual = Table::try_from(Config::new().with_defaults())?;
    let (mut changed, mut same) = (String::new(), String::new());
    for (key, mut value) in table {
        let lines = if usual.get(&key) == Some(&value) { &mut same } else { &mut changed };
        hide_credentials(&key, &mut value);
        *lines += &format!("{key} = {value}\n");
    }
    let text = format!("{heading}\n{changed}\n# The rest are the defaults.\n{same}");
    Ok(io::stdout().write_all(without_keys(&text).as_bytes())?)
}

fn hide_credentials(key: &str, value: &mut Value) {
    match value {
        Value::String(url) if key == "url" => *url = without_credentials(url),
        Value::Array(all) => all.iter_mut().for_each(|value| hide_credentials(key, value)),
        Value::Table(all) => all.iter_mut().for_each(|(key, value)| hide_credentials(key, value)),
        _ => {}
    }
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
pub fn report(error: BoxError) -> ExitCode {
    let _or_nobody_reads = writeln!(io::stderr(), "error: {}", without_keys(&error.to_string()));
    ExitCode::FAILURE
}
