use std::sync::{Arc, Mutex};

use crate::{base::lock, model::ModelRequest};

/// The calls of one agent turn, which share the count of [`error_retry`](super::error_retry).
///
/// Add a clone to each request with [`ModelRequest::with_extension`]. A new scope starts from
/// zero, and a success does not reset it. It is meant for calls that follow one another: of calls
/// that fail at the same moment, each may take the scope's last retry.
#[derive(Clone, Debug, Default)]
pub struct Scope(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    retries: u32,
    last_request: Option<ModelRequest>,
}

impl Scope {
    /// A scope with no retries spent.
    pub fn new() -> Self {
        Self::default()
    }

    /// The retries spent since the scope began or was last reset.
    pub fn retries(&self) -> u32 {
        lock(&self.0).retries
    }

    /// The request of the latest attempt, with any note, to keep in the agent's history.
    pub fn last_request(&self) -> Option<ModelRequest> {
        lock(&self.0).last_request.clone()
    }

    pub(super) fn note_request(&self, request: &ModelRequest) {
        let mut request = request.clone();
        // Otherwise the scope and the request would keep each other alive.
        request.extensions_mut().remove::<Self>();
        lock(&self.0).last_request = Some(request);
    }

    pub(super) fn spend(&self) {
        let mut state = lock(&self.0);
        state.retries = state.retries.saturating_add(1);
    }

    pub(super) fn reset(&self) {
        lock(&self.0).retries = 0;
    }
}
