//! `retry-gateway run`: a gateway for as long as one command lasts.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    io,
    net::Ipv4Addr,
    path::Path,
    process::ExitCode,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{future::join_all, stream::pending};
use tokio::process::Command;
use tower::BoxError;

use super::{
    agents::{self, Launch},
    args::Options,
    bases::{self, Base},
    lock,
    log::Log,
    machine,
    notice::{Notices, say},
    signals,
    start::{self, Gateway},
    summary::Summary,
    upstreams::{self, Upstream},
    vendors::VENDORS,
};

pub async fn run(options: &Options, command: &[OsString]) -> Result<ExitCode, BoxError> {
    let mut file = options.retry.read_file()?;
    let bases = Base::all(|vendor| file.upstreams.get(vendor)?.url.clone())?;
    for vendor in VENDORS {
        let origin =
            bases.iter().find(|base| base.vendor.name == vendor.name).map(|base| &*base.origin);
        file.upstreams.entry(vendor.name.into()).or_default().url =
            Some(origin.unwrap_or(vendor.usual_url).into());
    }
    let has_its_own_fallback = agents::has_its_own_fallback(command);
    let usual = match has_its_own_fallback {
        // It must see the refusals to count them.
        true => start::defaults().max_retries(0),
        false => start::defaults().health(true).patience(Duration::from_secs(600)),
    };
    let shared = usual.merge(&file.config);
    let upstreams = upstreams::resolve(&options.retry, &shared, None, file)?;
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
    let folder = tempfile::tempdir()?;
    let mut launch =
        Launch { arguments: arguments.to_vec(), variables: BTreeMap::new(), folder: folder.path() };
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
        launch.variables.insert(base.variable, base.through(address).into());
        // Claude Code turns off its search of MCP tools behind any base URL, in case the server
        // lacks it.
        if base.variable == "ANTHROPIC_BASE_URL" && base.is_the_vendors_own() {
            let chosen = env::var_os("ENABLE_TOOL_SEARCH");
            launch.variables.insert("ENABLE_TOOL_SEARCH", chosen.unwrap_or("true".into()));
        }
        servers.push(serving);
    }
    upstreams::warn(&upstreams);
    if has_its_own_fallback {
        say(
            "Claude Code has a fallback of its own, so by default the gateway leaves refusals to it",
        );
    }
    for why in bases::bypassed().into_iter().chain(agents::adapt(Path::new(program), &mut launch)?)
    {
        say(&format!("{why}, so those calls do not go through the gateway"));
    }
    let mut child = Command::new(find(program));
    child.args(launch.arguments).envs(launch.variables).envs(without_a_proxy());
    let child = match child.spawn() {
        Ok(child) => child,
        Err(error) => {
            say(&format!("cannot run {}: {error}", program.display()));
            // The exit codes that a shell gives for a missing command, and for one that cannot be
            // run.
            return Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            }));
        }
    };
    tokio::spawn(join_all(servers));
    let watched = summary.clone();
    let notices = Notices::start(move || lock(&watched).longest_wait(Duration::from_secs(4)));
    let status = signals::wait_for(child).await?;
    drop((notices, log, folder));
    let summary = lock(&summary).to_string();
    say(&format!("{summary}. The log is in {}", log_file.display()));
    Ok(signals::exit_as(status))
}

/// Windows looks only for `.exe`, and npm installs its programs as `.cmd`.
fn find(program: &OsString) -> OsString {
    #[cfg(windows)]
    if let Ok(path) = which::which(program) {
        return path.into();
    }
    program.clone()
}

/// The upstream at the port for `base`, with the settings of its vendor's table.
fn behind(base: &Base, upstreams: &[Upstream]) -> Vec<Upstream> {
    let own = upstreams.iter().filter(|upstream| upstream.name == base.vendor.name);
    own.map(|own| Upstream {
        name: String::new(),
        url: base.origin.clone(),
        config: own.config.clone(),
        base: Some(base.clone()),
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
