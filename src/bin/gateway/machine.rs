//! How many threads and file descriptors the gateway uses.

use std::{env, future::pending, io, thread};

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
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new()
        .name("worker".into())
        .spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

/// Raises the limit on open files, and says for how many clients that is enough. Each needs one to
/// its provider too, and one for a hedge or a fallback.
pub fn max_connections() -> usize {
    (raise_open_files().saturating_sub(SPARE_DESCRIPTORS) / 3)
        .max(1)
        .try_into()
        .unwrap_or(usize::MAX)
}

#[cfg(unix)]
fn raise_open_files() -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS refuses anything near its hard limit.
    let mut wanted = [maximum, Some(10_240)].into_iter().filter(|wanted| *wanted > current);
    wanted.any(|current| setrlimit(Resource::Nofile, Rlimit { current, maximum }).is_ok());
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

#[cfg(not(unix))]
fn raise_open_files() -> u64 {
    u64::MAX
}
