use std::time::Duration;

use crate::{
    model::{ModelRequest, Outcome},
    stall::Stalled,
    wire::ErrorKind,
};

/// What an attempt shows about its target.
#[derive(Clone, Copy)]
pub(crate) enum Evidence {
    Well,
    Failing,
    /// It was silent for this long.
    Stalled(Duration),
    /// A hedge at another target was quicker. That steers calls away, but makes none wait.
    Overtaken,
    /// With the server's hint.
    Limited(Option<Duration>),
    Spent(Option<Duration>),
    /// The fault is the request's, the caller's or our own.
    Nothing,
}

impl Evidence {
    /// A refused key counts only if it is a fallback's. The caller's own bad key says nothing about
    /// the target.
    pub(crate) fn of(outcome: &Outcome, request: &ModelRequest) -> Self {
        let error = outcome.as_ref().map_or_else(Some, |response| response.error());
        let Some(failure) = error.map(|error| &error.0.failure) else { return Self::Well };
        let silence = error.and_then(|error| error.downcast_ref()).map(Stalled::limit);
        match failure.kind {
            _ if failure.never_fits || failure.is_local => Self::Nothing,
            ErrorKind::Quota => Self::Spent(failure.wait),
            ErrorKind::Auth if request.has_configured_key() => Self::Spent(None),
            _ if failure.should_retry == Some(false) => Self::Nothing,
            ErrorKind::RateLimit => Self::Limited(failure.wait),
            ErrorKind::Stall if !failure.unsent => Self::Stalled(silence.unwrap_or_default()),
            kind if kind.is_transient() => Self::Failing,
            _ => Self::Nothing,
        }
    }
}
