//! `retry-gateway run`: a gateway for as long as one command lasts.

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    net::Ipv4Addr,
    process::ExitCode,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{future::join_all, stream::pending};
use tokio::process::Command;
use tower::BoxError;

use super::{
    args::Options,
    bases::Base,
    lock,
    log::Log,
    machine, signals,
    start::{self, Gateway},
    summary::Summary,
    upstreams::{self, Upstream},
    vendors::VENDORS,
};

pub async fn run(options: &Options, command: &[OsString]) -> Result<ExitCode, BoxError> {
    let (file, mut tables) = upstreams::read(&options.retry)?;
    let bases = Base::all(&tables)?;
    for vendor in VENDORS {
        let origin =
            bases.iter().find(|base| base.vendor.name == vendor.name).map(|base| &*base.origin);
        tables.entry(vendor.name.into()).or_default().url =
            Some(origin.unwrap_or(vendor.usual_url).into());
    }
    let shared = start::defaults().health(true).patience(Duration::from_secs(600)).merge(&file);
    let upstreams = upstreams::resolve(&options.retry, &shared, None, tables)?;
    let summary = Arc::new(Mutex::new(Summary::default()));
    let counted = summary.clone();
    let gateway = Gateway::new(options, move |event| lock(&counted).count(event))?;
    gateway.check(&upstreams)?;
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
    gateway.serve_admin(&log)?;
    let mut child = Command::new(program);
    child.args(arguments).envs(without_a_proxy());
    let workers = [machine::worker()?];
    let mut servers = Vec::new();
    // Each has a port of its own, since some clients keep only the origin of their base URL.
    for base in &bases {
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        let (address, serving) = gateway.listen(
            address,
            &behind(base, &upstreams),
            &workers,
            pending(),
            Duration::ZERO,
        )?;
        log.announce(&format!("listening on http://{address} for ${}", base.variable));
        child.env(base.variable, base.through(address));
        servers.push(serving);
    }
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
    tokio::spawn(join_all(servers));
    let status = signals::wait_for(child).await?;
    drop(log);
    let summary = lock(&summary).to_string();
    say(&format!("{summary}. The log is in {}", log_file.display()));
    Ok(signals::exit_as(status))
}

fn say(line: &str) {
    let _or_nobody_reads = writeln!(io::stderr(), "retry-gateway: {line}");
}

/// The upstream at the port for `base`, with the settings of its vendor's table.
fn behind(base: &Base, upstreams: &[Upstream]) -> Vec<Upstream> {
    let own = upstreams.iter().filter(|upstream| upstream.name == base.vendor.name);
    own.map(|own| Upstream {
        name: String::new(),
        url: base.origin.clone(),
        config: own.config.clone(),
        guessed: base.is_guessed.then_some(base.vendor),
    })
    .collect()
}

/// Keeps the command from sending its calls to the gateway through a proxy, which cannot reach it.
fn without_a_proxy() -> Vec<(&'static str, String)> {
    const NAMES: [&str; 2] = ["no_proxy", "NO_PROXY"];
    let is_a_proxy = |name: OsString| {
        ["http_proxy", "https_proxy", "all_proxy"].iter().any(|p| name.eq_ignore_ascii_case(p))
    };
    let exempt = |name| {
        let list = env::var(name).ok().or(NAMES.iter().find_map(|other| env::var(other).ok()));
        match list.as_deref().map(str::trim) {
            None | Some("") => (name, Ipv4Addr::LOCALHOST.to_string()),
            Some("*") => (name, "*".into()),
            Some(list) => (name, format!("{list},{}", Ipv4Addr::LOCALHOST)),
        }
    };
    let has_a_proxy = env::vars_os().any(|(name, _)| is_a_proxy(name));
    NAMES.into_iter().filter(|_| has_a_proxy).map(exempt).collect()
}
