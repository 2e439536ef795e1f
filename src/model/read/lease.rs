use std::{sync::Mutex, task::Context, time::Duration};

use tokio::time::Instant;

use crate::{
    base::{
        duration::{SECOND, after},
        lock,
    },
    stall::Alarm,
};

/// An attempt's claim to its place under `max_concurrency`. It lapses at the call's deadline, and while
/// nobody reads the attempt, since its caller may be waiting for a call that needs the place.
pub(crate) struct Lease {
    length: Duration,
    deadline: Option<Instant>,
    /// When it was last renewed.
    renewed: Mutex<(Instant, Alarm)>,
}

impl Lease {
    pub(crate) fn new(length: Duration, deadline: Option<Instant>) -> Self {
        Self {
            length: length.max(SECOND),
            deadline,
            renewed: Mutex::new((Instant::now(), Alarm::default())),
        }
    }

    /// Also wakes the task in time to renew it again, so that one which waits for a silent provider keeps it.
    pub(super) fn renew(&self, cx: &mut Context<'_>) {
        let (renewed, alarm) = &mut *lock(&self.renewed);
        *renewed = Instant::now();
        let _never_ready = alarm.poll_until(cx, *renewed, after(*renewed, self.length / 2));
    }

    pub(crate) fn has_lapsed(&self) -> bool {
        self.deadline.is_some_and(|at| at <= Instant::now())
            || lock(&self.renewed).0.elapsed() >= self.length
    }
}
