use std::{pin::Pin, time::Duration};

use tokio::time::{Instant, timeout_at};

use crate::{
    base::duration,
    wire::{ErrorKind, Failure},
};

/// The end of a call's `call_timeout`. It is set once, and all that the call awaits is under it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Deadline {
    pub(super) at: Option<Instant>,
    limit: Duration,
}

impl Deadline {
    pub(crate) fn new(start: Instant, limit: Duration) -> Self {
        Self { at: (limit != duration::NEVER).then(|| duration::after(start, limit)), limit }
    }

    pub(super) fn is_past(&self) -> bool {
        self.at.is_some_and(|at| Instant::now() >= at)
    }

    pub(super) fn failure(&self) -> Failure {
        Failure::new(ErrorKind::CallTimeout, format!("the call took over {:?}", self.limit))
    }

    /// Runs `work` until the deadline. Work that is ready just then still counts.
    ///
    /// It is taken pinned, since this future would otherwise have room for it twice.
    pub(crate) async fn guard<F: Future>(self, work: Pin<&mut F>) -> Result<F::Output, Failure> {
        let Some(at) = self.at else { return Ok(work.await) };
        timeout_at(at, work).await.map_err(|_| self.failure())
    }
}
