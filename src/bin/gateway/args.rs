//! The command line.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use clap::{Arg, CommandFactory, FromArgMatches, Parser, parser::ValueSource};
use tower::BoxError;

use super::{hosts, inject, settings::RetryArgs};

const EXAMPLES: &str = "Examples:
  retry-gateway run -- python agent.py

  retry-gateway --upstream https://api.openai.com --health --patience 10min
  Then set your program's base URL to http://127.0.0.1:8787/v1";

/// The flags that `-h` shows.
const COMMON: &str = "upstream listen intercept config fallback_model delivery patience health inject unprotected models key_env dialect";

/// A reverse proxy that retries model calls.
#[derive(clap::Parser)]
#[command(name = "retry-gateway", version, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Subcommand>,
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787")]
    pub listen: SocketAddr,
    /// The provider; each request's path is appended to it
    #[arg(long, value_name = "URL", required_unless_present_any = ["print_config", "config"])]
    pub upstream: Option<String>,
    /// How long open calls may go on after a signal to stop
    #[arg(long, value_name = "MS", default_value_t = 25_000)]
    pub drain_ms: u32,
    #[command(flatten)]
    pub options: Options,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Run a command with its model calls going through a gateway
    Run {
        /// The command, after `--`
        #[arg(last = true, required_unless_present = "print_config")]
        command: Vec<OsString>,
        /// Be the command's HTTPS proxy, in place of setting base URLs. It decrypts the calls to known providers and to each HOST
        #[arg(long, value_name = "HOST", num_args = 0.., require_equals = true)]
        #[arg(value_delimiter = ',', value_parser = hosts::parse)]
        intercept: Option<Vec<String>>,
        #[command(flatten)]
        options: Options,
    },
    /// Send one tiny request to each target that would serve these models
    Check(Check),
}

#[derive(clap::Args)]
pub struct Check {
    /// A model, or NAME/MODEL for one at the file's [upstreams.NAME]
    #[arg(value_name = "MODEL", required = true)]
    pub models: Vec<String>,
    /// The provider
    #[arg(long, value_name = "URL")]
    pub upstream: Option<String>,
    /// The variable that holds your key. A vendor's own upstream gets its usual one
    #[arg(long, value_name = "NAME")]
    pub key_env: Option<String>,
    /// The API's format. It is the vendor's usual one, or else chat
    #[arg(long, value_parser = ["chat", "responses", "anthropic", "gemini", "ollama"])]
    pub dialect: Option<String>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// Make faults, one after another: outage=TIME, rate-limit=TIME, cut or stall
    #[arg(long, value_name = "FAULT", value_delimiter = ',', value_parser = inject::parse)]
    #[arg(conflicts_with = "redis")]
    pub inject: Vec<inject::Fault>,
    /// Retry nothing, to show how a program does alone
    #[arg(long)]
    pub unprotected: bool,
    /// Ask again, twice at most and with feedback, when the answer's text is not JSON
    #[arg(long)]
    pub require_json: bool,
    /// Retry an answer cut by the token limit with a higher limit, up to CAP
    #[arg(long, value_name = "CAP")]
    pub raise_max_tokens: Option<u64>,
    /// Abort and retry an answer that loops
    #[arg(long)]
    pub repetition_guard: bool,
    /// Share holds with other gateways, through the Redis or Valkey at $RETRY_REDIS_URL. They must
    /// have the same $RETRY_REDIS_SECRET. Implies --health
    #[arg(long)]
    pub redis: bool,
    /// Trust these root certificates, beside the system's
    #[arg(long, value_name = "FILE.pem")]
    pub root_certificate: Option<PathBuf>,
    /// The most that is kept of all requests and responses together. Past it, the largest calls get a 503
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    pub max_buffered: ByteSize,
    /// Serve requests whose Origin or Host has this name, though the gateway holds keys; may be repeated
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// Serve /live, /ready, /calls, /targets and /metrics here
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<SocketAddr>,
    /// Drop a client that sends or reads nothing for this long
    #[arg(long, value_name = "MS", default_value_t = 120_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub client_timeout_ms: u32,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// Append the log to this file. Otherwise it goes to stderr, or under `run` to a temporary file
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
    /// Log in JSON
    #[arg(long)]
    pub log_json: bool,
    #[command(flatten)]
    pub retry: RetryArgs,
}

impl Args {
    /// The command line, and the file's options for which it has no flag.
    pub fn read() -> Result<Self, BoxError> {
        let command = Self::command().mut_args(grouped).mut_subcommands(|it| it.mut_args(grouped));
        let given = command.clone().get_matches();
        let (name, given) = given.subcommand().unwrap_or(("", &given));
        let chosen = command.find_subcommand(name).unwrap_or(&command);
        let is_left_open = |key: &str| {
            chosen.get_arguments().any(|flag| flag.get_id() == key)
                && given.value_source(key) != Some(ValueSource::CommandLine)
        };
        let in_file = RetryArgs::from_arg_matches(given)?.read_file()?.options;
        let in_file = in_file.into_iter().filter(|(key, _)| is_left_open(key));
        let mut words: Vec<_> = std::env::args_os().collect();
        let at = if name.is_empty() { 1 } else { 2 };
        words.splice(at..at, in_file.map(|(_, flag)| flag.into()));
        Ok(Self::parse_from(words))
    }
}

/// Gives a flag its heading in `--help`.
fn grouped(flag: Arg) -> Arg {
    let key = flag.get_id().as_str();
    let heading = match key {
        _ if COMMON.split(' ').any(|common| common == key) || flag.is_positional() => return flag,
        "agent" | "print_config" => "Settings",
        "admin" | "log_level" | "log_file" | "log_json" => "Monitoring",
        "allow_host" | "root_certificate" | "drain_ms" | "client_timeout_ms" => "Serving",
        "max_concurrency" | "max_requests_per_minute" | "hedge_after" | "redis" => "Many calls",
        _ if key.ends_with("_bytes") || key == "max_buffered" => "Memory",
        _ if key.contains("timeout") || key == "min_bytes_per_minute" => "Timeouts",
        _ => "Retries",
    };
    flag.help_heading(heading).hide_short_help(true)
}

impl Options {
    pub fn client_timeout(&self) -> Duration {
        Duration::from_millis(self.client_timeout_ms.into())
    }
}
