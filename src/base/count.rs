//! What a call counts for each policy.

/// How many of the retries so far a policy asked for, and for how many it set the shortest wait.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(crate) retries: u32,
    pub(crate) floors: u32,
}
