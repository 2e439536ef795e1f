use std::time::Duration;

use crate::base::history::{History, StopReason};

/// A step in a call, as told to an [observer](super::RetryHookLayer::observe).
///
/// A call that is dropped reports nothing more.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum CallEvent<'a> {
    /// A request is being sent.
    #[non_exhaustive]
    AttemptStarted {
        /// The attempt's number, from 1.
        attempt: u32,
    },
    /// A response has arrived. Under [`ModelRetryLayer`](crate::ModelRetryLayer) it means model
    /// output, held back or not, and repeats up to four times a second while that keeps coming.
    #[non_exhaustive]
    Receiving {
        /// The attempt's number.
        attempt: u32,
    },
    /// There will be another attempt. Reported before the wait.
    #[non_exhaustive]
    RetryScheduled {
        /// The number of the attempt that is being discarded.
        attempt: u32,
        /// The name of the policy that won the vote.
        policy: &'a str,
        /// Its reason: one bounded line, with control characters escaped.
        reason: &'a str,
        /// The wait before the next attempt.
        delay: Duration,
    },
    /// The last outcome failed or was rejected, and will not be retried. `Finished` follows.
    #[non_exhaustive]
    GaveUp {
        /// Why there is no retry.
        reason: StopReason,
        /// The call's attempts.
        history: &'a History,
    },
    /// The call is over, for better or worse. Under [`ModelRetryLayer`](crate::ModelRetryLayer),
    /// that is when its stream ends, or for a stream in an unknown format, when it is handed over.
    #[non_exhaustive]
    Finished {
        /// The call's attempts.
        history: &'a History,
    },
}
