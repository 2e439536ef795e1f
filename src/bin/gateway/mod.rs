//! The gateway. All that it knows of retries is in the library.

mod admin;
mod agents;
mod answer;
mod args;
mod bases;
mod budget;
mod callers;

mod check;
mod command;
mod file;
mod flags;
mod hosts;
mod incoming;
mod inject;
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

use std::{process::ExitCode, sync::Arc, time::Duration};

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

/// Returns a buffer of 1 MiB or more as soon as it is freed. Otherwise the sizes that held answers
/// have outgrown stay resident for ten seconds, and take more than the answers do.
// SAFETY: jemalloc reads this symbol as a pointer to a C string, and nothing else defines it.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &[u8; 27] = b"oversize_threshold:1048576\0";

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    run().await.unwrap_or_else(settings::report)
}

async fn run() -> Result<ExitCode, BoxError> {
    match Args::read()? {
        Args { command: Some(Subcommand::Run { command, intercept, options }), .. } => {
            return command::run(options.into(), intercept.as_deref(), &command).await;
        }
        Args { command: Some(Subcommand::Check(check)), .. } => check::run(&check).await?,
        args => serve(args).await?,
    }
    Ok(ExitCode::SUCCESS)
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
    if !listen.ip().is_loopback() && upstreams.iter().any(Upstream::has_keys) {
        tracing::warn!("anyone who can reach this address can spend the keys of its fallbacks");
    }
    serving.await;
    gateway.faults.iter().for_each(|faults| tracing::warn!("stopped{}", faults.report()));
    Ok(())
}
