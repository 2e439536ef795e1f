//! `retry-gateway run`: a gateway for as long as one command lasts.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    io,
    net::Ipv4Addr,
    path::Path,
    process::ExitCode,
    slice,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, future::join_all, stream::pending};
use tokio::process::Command;
use tower::BoxError;

use super::{
    agents::{self, Launch},
    args::Options,
    bases::{self, Base},
    hosts,
    intercept::Interceptor,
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

/// `intercept` has the hosts that the flag names, if it was given.
pub async fn run(
    options: Arc<Options>,
    intercept: Option<&[String]>,
    command: &[OsString],
) -> Result<ExitCode, BoxError> {
    let mut file = options.retry.read_file()?;
    let bases = Base::all(|vendor| file.upstreams.get(vendor)?.url.clone())?;
    for vendor in VENDORS {
        let base = bases.iter().find(|base| base.vendor.name == vendor.name);
        let url = base.map_or(vendor.usual_url, |base| &base.origin);
        file.upstreams.entry(vendor.name.into()).or_default().url = Some(url.into());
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
    let gateway =
        Arc::new(Gateway::new(options.clone(), move |event| lock(&counted).count(event))?);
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
    let log = Log::start(&options, Some(&log_file))?;
    gateway.serve_admin(&log)?;
    let folder = tempfile::tempdir()?;
    let mut launch =
        Launch { arguments: arguments.to_vec(), variables: BTreeMap::new(), folder: folder.path() };
    let worker = machine::worker()?;
    let mut servers = Vec::new();
    let mut interceptor = None;
    if let Some(hosts) = intercept {
        let common = options.retry.over(shared)?;
        let proxy = Interceptor::new(hosts, gateway.clone(), upstreams.clone(), common)?;
        let listener = start::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let url = format!("http://{}", listener.local_addr()?);
        log.announce(&format!("listening on {url} for $HTTPS_PROXY"));
        let variables =
            [("HTTPS_PROXY", &*url), ("https_proxy", &url), ("NODE_USE_ENV_PROXY", "1")];
        launch.variables.extend(variables.map(|(name, value)| (name, value.into())));
        let bundles = proxy.root.bundles(folder.path())?;
        launch.variables.extend(bundles.into_iter().map(|(name, file)| (name, file.into())));
        interceptor = Some(proxy.clone());
        let workers = vec![(worker, move |connection| proxy.clone().serve(connection))];
        servers.push(gateway.server(listener, Duration::ZERO).serve(workers, pending()).boxed());
        hosts::bypassed().iter().for_each(|why| say(why));
    } else {
        // Each has a port of its own, since some clients keep only the origin of their base URL.
        for base in &bases {
            let (address, behind) = ((Ipv4Addr::LOCALHOST, 0).into(), behind(base, &upstreams));
            let (address, serving) = gateway.listen(
                address,
                &behind,
                slice::from_ref(&worker),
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
            servers.push(serving.boxed());
        }
        let adapted = agents::adapt(Path::new(program), &mut launch)?;
        for why in bases::bypassed().into_iter().chain(adapted) {
            say(&format!("{why}, so those calls do not go through the gateway: try --intercept"));
        }
    }
    upstreams::warn(&upstreams);
    if has_its_own_fallback {
        say("Claude Code has a fallback of its own, so by default refusals are left to it");
    }
    let mut child = Command::new(find(program));
    child.args(launch.arguments).envs(launch.variables).envs(without_a_proxy(intercept.is_some()));
    let child = match child.spawn() {
        Ok(child) => child,
        Err(error) => {
            say(&format!("cannot run {}: {error}", program.display()));
            // The exit codes that a shell gives for a missing command, and for one that cannot be
            // run.
            let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            return Ok(ExitCode::from(code));
        }
    };
    tokio::spawn(join_all(servers));
    let watched = summary.clone();
    let notices = Notices::start(move || lock(&watched).longest_wait(Duration::from_secs(4)));
    let status = signals::wait_for(child).await?;
    drop((notices, log, folder));
    let summary = match (lock(&summary), interceptor) {
        _ if options.unprotected => "--unprotected, so nothing was recovered".into(),
        (summary, _) if !summary.is_empty() => summary.to_string(),
        (_, Some(interceptor)) => format!("no call came through, and {}", interceptor.hint()),
        _ => {
            "no call came through: if the command has a base URL of its own, add --intercept".into()
        }
    };
    let faults = gateway.faults.as_ref().map(|faults| faults.report()).unwrap_or_default();
    say(&format!("{summary}{faults}. The log is in {}", log_file.display()));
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
        url: base.origin.clone(),
        config: own.config.clone(),
        base: Some(base.clone()),
        ..Upstream::default()
    })
    .collect()
}

/// Keeps the command from sending its calls to the gateway through a proxy, which cannot reach it.
/// When the gateway is the proxy, this keeps loopback away from it.
fn without_a_proxy(intercepts: bool) -> Vec<(&'static str, String)> {
    let local = if intercepts { "127.0.0.1,localhost,::1" } else { "127.0.0.1" };
    const NAMES: [&str; 2] = ["no_proxy", "NO_PROXY"];
    let is_a_proxy = |name: OsString| {
        ["http_proxy", "https_proxy", "all_proxy"].iter().any(|p| name.eq_ignore_ascii_case(p))
    };
    let exempt = |name| {
        let list = env::var(name).ok().or(NAMES.iter().find_map(|other| env::var(other).ok()));
        match list.as_deref().map(str::trim) {
            None | Some("") => (name, local.into()),
            Some("*") => (name, "*".into()),
            Some(list) => (name, format!("{list},{local}")),
        }
    };
    let has_a_proxy = intercepts || env::vars_os().any(|(name, _)| is_a_proxy(name));
    NAMES.into_iter().filter(|_| has_a_proxy).map(exempt).collect()
}
