//! The phases of a shutdown.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tokio::sync::watch;
use tower_retry_hook::{ErrorKind, ModelError};

use super::{
    budget::no_room,
    lock,
    open_call::{OpenCall, Step},
};

#[derive(Clone, Copy)]
pub enum Phase {
    Serving,
    /// Open attempts may finish, but no call waits for a retry.
    Draining,
    /// Every call ends now.
    Cutting,
}

/// A change wakes each connection, which then polls its call again.
#[derive(Default)]
pub struct Shutdown {
    /// Kept apart from `changes`, since each event reads it and an atomic is cheaper.
    phase: AtomicU8,
    pub changes: watch::Sender<()>,
}

impl Shutdown {
    pub fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
        self.changes.send_replace(());
    }

    pub fn has_begun(&self) -> bool {
        self.phase.load(Relaxed) != Phase::Serving as u8
    }

    /// The error that `call` must end with now, if any. It is returned only once.
    pub fn stops(&self, call: &OpenCall) -> Option<ModelError> {
        self.reason_to_stop(call).map(|error| call.ended_by(error))
    }

    fn reason_to_stop(&self, call: &OpenCall) -> Option<ModelError> {
        if call.share.must_end() {
            return (!std::mem::replace(&mut lock(&call.state).was_stopped, true)).then(no_room);
        }
        let mut state = self.has_begun().then(|| lock(&call.state))?;
        let is_cutting = self.phase.load(Relaxed) == Phase::Cutting as u8
            && !matches!(state.step, Step::Finished);
        let stops = (is_cutting || state.step.is_between_attempts())
            && !std::mem::replace(&mut state.was_stopped, true);
        stops.then(|| ModelError::new(ErrorKind::Overload, "the gateway is shutting down"))
    }
}
