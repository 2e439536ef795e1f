//! Tells the user of `run` why a call waits, while it does.

use std::{
    io::{self, IsTerminal, Write},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

const TICK: Duration = Duration::from_millis(500);
const BETWEEN_LINES: Duration = Duration::from_secs(30);
// xterm's sequences, which tmux and most terminals follow.
const SAVE_TITLE: &str = "\x1b[22;2t";
const RESTORE_TITLE: &str = "\x1b[23;2t";

pub fn say(line: &str) {
    write(&format!("retry-gateway: {line}\n"));
}

/// In one write, so that the command's own output does not fall inside it.
fn write(text: &str) {
    let _or_nobody_reads = io::stderr().write_all(text.as_bytes());
}

/// Shows waits until it is dropped.
pub struct Notices {
    stop: mpsc::Sender<()>,
    stopped: mpsc::Receiver<()>,
}

impl Notices {
    /// It has a thread of its own, since a write to stderr may block.
    pub fn start(wait: impl Fn() -> Option<String> + Send + 'static) -> Self {
        let (stop, stops) = mpsc::channel();
        let (has_stopped, stopped) = mpsc::channel();
        thread::spawn(move || {
            let mut screen = Screen::default();
            while stops.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                screen.show(wait());
            }
            screen.show(None);
            drop(has_stopped);
        });
        Self { stop, stopped }
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.stopped.recv_timeout(TICK);
    }
}

#[derive(Default)]
struct Screen {
    last_line: Option<Instant>,
    has_title: bool,
}

impl Screen {
    fn show(&mut self, wait: Option<String>) {
        match wait {
            Some(wait) if may_be_full_screen() => {
                let save = if self.has_title { "" } else { SAVE_TITLE };
                write(&format!("{save}\x1b]2;{wait}\x07"));
                self.has_title = true;
            }
            Some(wait) if self.last_line.is_none_or(|last| last.elapsed() >= BETWEEN_LINES) => {
                say(&wait);
                self.last_line = Some(Instant::now());
            }
            None if self.has_title => {
                write(RESTORE_TITLE);
                self.has_title = false;
            }
            _ => {}
        }
    }
}

/// A program that draws the whole screen reads keys one by one, and not by lines.
fn may_be_full_screen() -> bool {
    #[cfg(unix)]
    if let Ok(modes) = rustix::termios::tcgetattr(io::stderr()) {
        return !modes.local_modes.contains(rustix::termios::LocalModes::ICANON);
    }
    io::stderr().is_terminal()
}
