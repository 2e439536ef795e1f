//! How many threads and file descriptors the gateway uses.

use std::{env, future::pending, io, thread};

#[cfg(unix)]
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Handle};

/// More would only split the upstream connections further.
const MOST_WORKERS: usize = 8;
/// For the admin listener, the log, the runtimes and name lookups.
const SPARE_DESCRIPTORS: u64 = 80;

pub fn worker_count() -> usize {
    let chosen = env::var("TOKIO_WORKER_THREADS").ok().and_then(|count| count.parse().ok());
    let cores = || thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_WORKERS));
    chosen.filter(|count| *count > 0).unwrap_or_else(cores)
}

/// Starts a thread with a runtime of its own. An event then passes from the provider's connection to
/// the client's without waking another thread.
pub fn worker() -> io::Result<Handle> {
    // A call that another worker ends for room is woken through the global queue, and its memory is
    // given to others at once. At tokio's default of one turn in 31, such calls pile up.
    let runtime = Builder::new_current_thread().enable_all().global_queue_interval(1).build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new()
        .name("worker".into())
        .spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

/// How many files the connections may have open together, once the limit is raised.
pub fn descriptors() -> usize {
    most_open_files().saturating_sub(SPARE_DESCRIPTORS).clamp(3, 1 << 30) as usize
}

#[cfg(unix)]
fn most_open_files() -> u64 {
    // macOS has no hard limit, and refuses more than this.
    getrlimit(Resource::Nofile).maximum.unwrap_or(10_240)
}

#[cfg(not(unix))]
fn most_open_files() -> u64 {
    u64::MAX
}

pub fn raise_open_files() {
    #[cfg(unix)]
    {
        let raised = Rlimit { current: Some(most_open_files()), ..getrlimit(Resource::Nofile) };
        if let Err(error) = setrlimit(Resource::Nofile, raised) {
            tracing::warn!(%error, "cannot raise the limit on open files");
        }
    }
}
