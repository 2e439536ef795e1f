use std::time::Duration;

/// The state of one key, for one model at one endpoint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TargetHealth {
    /// The model and the host, as in [`CallEvent::target`](crate::CallEvent::target).
    pub name: String,
    /// A keyed hash, which tells the keys of a pool apart.
    pub key: u64,
    /// Why it is held, or is still being probed after a hold.
    pub hold: Option<&'static str>,
    /// The time until the hold's probe.
    pub held_for: Duration,
    /// Attempts a second, while it is paced.
    pub pace: Option<f64>,
    /// Attempts that have not ended.
    pub in_flight: u32,
    /// Calls that wait for it.
    pub waiting: usize,
    pub(super) endpoint: u64,
}
