//! The gateway. All that it knows of retries is in the library.

mod admin;
mod agents;
mod answer;
mod args;
mod bases;
mod budget;
mod callers;
mod calls;
mod command;
mod file;
mod flags;
mod hosts;
mod incoming;
mod intercept;
mod lock;
mod log;
mod machine;
mod metrics;
mod notice;
mod open_call;
mod outgoing;
mod provider;
mod proxy;
mod root;
mod server;
mod settings;
mod shutdown;
mod signals;
mod start;
mod summary;
mod upstreams;
mod vendors;
mod websocket;

use std::{net::SocketAddr, process::ExitCode, sync::Arc, time::Duration};

use clap::Parser;
use tower::BoxError;

use self::{
    args::{Args, Subcommand},
    lock::lock,
    log::Log,
    start::Gateway,
    upstreams::Upstream,
};

/// jemalloc returns memory to the system after a peak, and glibc's allocator does not. It is used
/// only on x86, since it aborts where pages are larger than it was built for.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    match Args::parse() {
        Args { run: Some(Subcommand::Run { command, intercept, options }), .. } => {
            command::run(options.into(), intercept.as_deref(), &command)
                .await
                .unwrap_or_else(|error| settings::report(Err(error)))
        }
        args => settings::report(serve(args).await),
    }
}

async fn serve(Args { listen, upstream, drain_ms, options, .. }: Args) -> Result<(), BoxError> {
    let options = Arc::new(options);
    let log = Log::start(&options, options.log_file.as_deref())?;
    let file = options.retry.read_file()?;
    let shared = start::defaults().merge(&file.config);
    let upstreams = upstreams::resolve(&options.retry, &shared, upstream.as_deref(), file)?;
    let gateway = Gateway::new(options.clone(), |_| {})?;
    gateway.check(&upstreams)?;
    if options.retry.print_config {
        return upstreams::print(options.retry.over(shared)?, &upstreams);
    } else if upstreams.is_empty() {
        return Err("name a provider, with --upstream or an `[upstreams.NAME]` in the file".into());
    }
    upstreams::warn(&upstreams);
    // Before it listens, so that a signal is never missed.
    let stops = signals::stops()?;
    let workers =
        (0..machine::worker_count()).map(|_| machine::worker()).collect::<Result<Vec<_>, _>>()?;
    let drain = Duration::from_millis(drain_ms.into());
    let (address, serving) = gateway.listen(listen, &upstreams, &workers, stops, drain)?;
    log.announce(&format!("listening on http://{address}"));
    gateway.serve_admin(&log)?;
    if exposes_keys(listen, &upstreams) {
        tracing::warn!("anyone who can reach this address can spend the keys of its fallbacks");
    }
    serving.await;
    Ok(())
}

fn exposes_keys(listen: SocketAddr, upstreams: &[Upstream]) -> bool {
    !listen.ip().is_loopback() && upstreams.iter().any(Upstream::has_keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_exposed_only_by_a_gateway_that_has_some_and_listens_beyond_loopback() {
        let pool = "fallbacks = [{ api_key_env = 'KEY' }]";
        let keyed =
            "fallbacks = [{ model = 'a' }, { url = 'https://b.example', api_key_env = 'KEY' }]";
        for (listen, file, is_exposed) in [
            ("0.0.0.0:8787", pool, true),
            ("[::]:8787", keyed, true),
            ("0.0.0.0:8787", "fallbacks = [{ model = 'a' }]", false),
            ("127.0.0.1:8787", pool, false),
            ("[::1]:8787", keyed, false),
        ] {
            let config = toml::from_str(file).unwrap();
            let found = exposes_keys(
                listen.parse().unwrap(),
                &[Upstream { config, ..Upstream::default() }],
            );
            assert_eq!(found, is_exposed, "{listen}, {file}");
        }
    }
}
