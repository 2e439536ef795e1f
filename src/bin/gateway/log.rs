//! The log. Another thread writes it, and lines are dropped if that falls behind.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
    sync::mpsc,
    thread,
    time::Duration,
};

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::args::Options;

pub struct Log {
    /// `None` for JSON.
    plain: Option<NonBlocking>,
    flushes: Option<WorkerGuard>,
}

impl Log {
    pub fn start(options: &Options, file: Option<&Path>) -> Result<Self, String> {
        let level = options.log_level;
        let json = options.log_json;
        let open = |path: &Path| {
            let file = File::options().create(true).append(true).open(path);
            file.map_err(|error| format!("{}: {error}", path.display()))
        };
        let sink: Box<dyn Write + Send> = match file {
            Some(path) => Box::new(open(path)?),
            None => Box::new(io::stderr()),
        };
        let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(4096).finish(sink);
        let lines =
            fmt::layer().with_writer(writer.clone()).with_target(false).log_internal_errors(false);
        let lines = if json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
        // Other crates may log a request's headers.
        let ours = ["tower_retry_hook", env!("CARGO_CRATE_NAME")].map(|name| (name, level));
        tracing_subscriber::registry().with(lines).with(Targets::new().with_targets(ours)).init();
        Ok(Self { plain: (!json).then_some(writer), flushes: Some(guard) })
    }

    /// Prints a line that scripts wait for.
    pub fn announce(&self, line: &str) {
        match self.plain.clone() {
            Some(mut writer) => drop(writer.write_all(format!("{line}\n").as_bytes())),
            None => tracing::info!("{line}"),
        }
    }
}

/// If the guard cannot flush, it prints to stdout, and would block if that is the same full pipe.
impl Drop for Log {
    fn drop(&mut self) {
        let guard = self.flushes.take();
        let (done, flushed) = mpsc::channel::<()>();
        thread::spawn(move || drop((guard, done)));
        let _ = flushed.recv_timeout(Duration::from_secs(1));
    }
}
