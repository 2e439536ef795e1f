use std::time::Duration;

use crate::base::backoff::Backoff;

/// A layer's settings, as they bear on health.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) backoff: Backoff,
    /// How long a probe may keep its place.
    pub(crate) probe_timeout: Duration,
    pub(crate) min_interval: Duration,
    pub(crate) max_concurrency: u32,
}
