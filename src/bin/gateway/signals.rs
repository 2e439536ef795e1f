//! What signals do to a gateway, and to the command that it runs.

pub use self::platform::{exit_as, stops, wait_for};

#[cfg(unix)]
mod platform {
    use std::{
        fs::File,
        io,
        os::unix::process::ExitStatusExt,
        process::{ExitCode, ExitStatus},
    };

    use futures::{Stream, StreamExt, stream};
    use rustix::process::{Pid, Signal, getpgrp, kill_process};
    use tokio::{
        process::Child,
        signal::unix::{SignalKind, signal},
    };

    fn listen(
        signals: impl IntoIterator<Item = Signal>,
    ) -> io::Result<impl Stream<Item = Signal> + Unpin> {
        let one = |which: Signal| {
            let mut arrivals = signal(SignalKind::from_raw(which.as_raw()))?;
            Ok(stream::poll_fn(move |cx| arrivals.poll_recv(cx)).map(move |()| which))
        };
        Ok(stream::select_all(signals.into_iter().map(one).collect::<io::Result<Vec<_>>>()?))
    }

    pub fn stops() -> io::Result<impl Stream<Item = ()> + Unpin> {
        let hang_up = (!is_under_nohup()).then_some(Signal::HUP);
        Ok(listen([Signal::TERM, Signal::INT].into_iter().chain(hang_up))?.map(drop))
    }

    /// Linux lists the ignored signals in a mask whose lowest bit is SIGHUP. Elsewhere this is false.
    fn is_under_nohup() -> bool {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        ignored.and_then(|mask| mask.chars().last()?.to_digit(16)).is_some_and(|bits| bits & 1 == 1)
    }

    /// Waits for `child`, and passes on the signals that come meanwhile.
    pub async fn wait_for(mut child: Child) -> io::Result<ExitStatus> {
        let stops = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];
        let mut signals = listen(stops.into_iter().chain([Signal::USR1, Signal::USR2]))?;
        loop {
            let signal = tokio::select! {
                status = child.wait() => return status,
                Some(signal) = signals.next() => signal,
            };
            // The terminal has sent Ctrl-C to the child too, and many programs quit at a second one.
            let has_it = matches!(signal, Signal::INT | Signal::QUIT) && is_in_the_foreground();
            let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            if let Some(id) = id.filter(|_| !has_it) {
                let _or_it_has_just_ended = kill_process(id, signal);
            }
        }
    }

    fn is_in_the_foreground() -> bool {
        File::open("/dev/tty")
            .is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
    }

    /// Exits in the same way as the child did. A shell's loop stops only if its command was killed
    /// by Ctrl-C.
    pub fn exit_as(status: ExitStatus) -> ExitCode {
        let signal = status.signal().unwrap_or_default();
        if signal != 0 && !status.core_dumped() {
            let _or_the_code_says_it = signal_hook::low_level::emulate_default_handler(signal);
        }
        ExitCode::from(status.code().unwrap_or(128 + signal) as u8)
    }
}

#[cfg(not(unix))]
mod platform {
    use std::{
        io,
        process::{ExitCode, ExitStatus},
    };

    use futures::{Stream, StreamExt, stream};
    use tokio::{process::Child, signal::ctrl_c};

    pub fn stops() -> io::Result<impl Stream<Item = ()> + Unpin> {
        Ok(Box::pin(stream::repeat(()).then(|()| async { drop(ctrl_c().await) })))
    }

    /// The console sends Ctrl-C to the child too.
    pub async fn wait_for(mut child: Child) -> io::Result<ExitStatus> {
        loop {
            tokio::select! {
                status = child.wait() => return status,
                pressed = ctrl_c() => pressed?,
            }
        }
    }

    pub fn exit_as(status: ExitStatus) -> ExitCode {
        std::process::exit(status.code().unwrap_or(1))
    }
}
