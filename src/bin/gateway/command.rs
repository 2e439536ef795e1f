//! `retry-gateway run`: a gateway for as long as one command lasts.

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
    process::ExitCode,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::stream::pending;
use http::Uri;
use tokio::process::Command;
use tower::BoxError;

use super::{
    args::Options,
    lock,
    log::Log,
    signals,
    start::{self, Gateway},
    summary::Summary,
    upstreams,
};

/// Each upstream's name, the variable that its SDKs read, and what they use if that is not set.
const PROVIDERS: [(&str, &str, &str); 3] = [
    ("openai", "OPENAI_BASE_URL", "https://api.openai.com/v1"),
    ("anthropic", "ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
    ("gemini", "GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"),
];

pub async fn run(options: &Options, command: &[OsString]) -> Result<ExitCode, BoxError> {
    let (file, mut named) = upstreams::read(&options.retry)?;
    let mut bases = Vec::new();
    for (name, variable, usual) in PROVIDERS {
        let url = &mut named.entry(name.into()).or_default().url;
        let earlier = env::var(variable).ok().filter(|url| !url.trim().is_empty());
        let base = Base::parse(earlier.as_deref().or(url.as_deref()).unwrap_or(usual));
        let base = base.ok_or_else(|| format!("${variable} must be an http or https URL"))?;
        *url = Some(base.origin.clone());
        bases.push((name, variable, base));
    }
    let shared = start::defaults().health(true).patience(Duration::from_secs(600)).merge(&file);
    let upstreams = upstreams::resolve(&options.retry, &shared, None, named)?;
    let summary = Arc::new(Mutex::new(Summary::default()));
    let counted = summary.clone();
    let gateway = Gateway::new(options, &upstreams, 1, move |event| {
        lock(&counted).count(event);
    })?;
    let Some((program, arguments)) = command.split_first().filter(|_| !options.retry.print_config)
    else {
        return upstreams::print(options.retry.over(shared)?, &upstreams)
            .map(|()| ExitCode::SUCCESS);
    };

    let log_file = match &options.log_file {
        Some(path) => path.clone(),
        None => {
            tempfile::Builder::new().prefix("retry-gateway-").suffix(".log").tempfile()?.keep()?.1
        }
    };
    let log = Log::start(options, Some(&log_file))?;
    let (address, serving) =
        gateway.listen((Ipv4Addr::LOCALHOST, 0).into(), &log, pending(), Duration::ZERO).await?;
    let mut child = Command::new(program);
    child.args(arguments).envs(without_a_proxy(address));
    child.envs(bases.iter().map(|(name, variable, base)| (variable, base.through(address, name))));
    let child = match child.spawn() {
        Ok(child) => child,
        Err(error) => {
            say(&format!("cannot run {}: {error}", program.display()));
            // As a shell does.
            return Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            }));
        }
    };
    tokio::spawn(serving);
    let status = signals::wait_for(child).await?;
    drop(log);
    let summary = lock(&summary).to_string();
    say(&format!("{summary}. The log is in {}", log_file.display()));
    Ok(signals::exit_as(status))
}

fn say(line: &str) {
    let _or_nobody_reads = writeln!(io::stderr(), "retry-gateway: {line}");
}

/// A base URL. All but its origin stays in the command's own, since clients go by its shape.
struct Base {
    origin: String,
    /// Empty, or with its `@`.
    user: String,
    rest: String,
}

impl Base {
    fn parse(url: &str) -> Option<Self> {
        let url: Uri = url.trim().parse().ok()?;
        let scheme = url.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
        let authority = url.authority()?.as_str();
        let (user, host) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let rest =
            Some(url.path_and_query()?.as_str()).filter(|rest| *rest != "/").unwrap_or_default();
        Some(Self { origin: format!("{scheme}://{host}"), user: user.into(), rest: rest.into() })
    }

    fn through(&self, gateway: SocketAddr, upstream: &str) -> String {
        format!("http://{}{gateway}/{upstream}{}", self.user, self.rest)
    }
}

/// Keeps the command from sending its calls to the gateway through a proxy, which cannot reach it.
fn without_a_proxy(gateway: SocketAddr) -> Vec<(&'static str, String)> {
    const NAMES: [&str; 2] = ["no_proxy", "NO_PROXY"];
    let is_a_proxy = |name: OsString| {
        ["http_proxy", "https_proxy", "all_proxy"].iter().any(|p| name.eq_ignore_ascii_case(p))
    };
    let exempt = |name| {
        let list = env::var(name).ok().or(NAMES.iter().find_map(|other| env::var(other).ok()));
        match list.as_deref().map(str::trim) {
            None | Some("") => (name, gateway.ip().to_string()),
            Some("*") => (name, "*".into()),
            Some(list) => (name, format!("{list},{}", gateway.ip())),
        }
    };
    let has_a_proxy = env::vars_os().any(|(name, _)| is_a_proxy(name));
    NAMES.into_iter().filter(|_| has_a_proxy).map(exempt).collect()
}
