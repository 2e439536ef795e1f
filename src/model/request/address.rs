//! Where a request goes, and where it came from.

use std::sync::Arc;

use http::{HeaderMap, Uri};

use super::secrets;
use crate::{model::Target, wire::Dialect};

/// All that a move changes in a request.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) model: Option<Arc<str>>,
    pub(crate) dialect: Option<Dialect>,
}

impl Address {
    pub(crate) fn endpoint(&self) -> Endpoint<'_> {
        Endpoint::new(&self.uri, self.model.as_deref())
    }

    pub(crate) fn account(&self) -> Vec<&[u8]> {
        account(&self.uri, &self.headers)
    }
}

/// The keys and names that say whose request it is.
pub(super) fn account<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> Vec<&'a [u8]> {
    let mut values: Vec<_> = secrets::account(uri, headers).collect();
    values.sort_unstable();
    values
}

/// A model at a URL. With an account, it is a target.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Endpoint<'a> {
    origin: (Option<&'a str>, Option<String>, u16),
    path: &'a str,
    model: Option<&'a str>,
}

impl<'a> Endpoint<'a> {
    pub(super) fn new(uri: &'a Uri, model: Option<&'a str>) -> Self {
        // Gemini's plain and streamed methods are one endpoint.
        let path = uri.path().split(':').next().unwrap_or_default();
        Self { origin: secrets::origin(uri), path, model }
    }
}

/// What a request that has moved remembers. It outlives the call, since the request may be sent
/// again.
#[derive(Clone)]
pub(crate) struct Moved {
    /// The address that every target is relative to.
    pub(crate) home: Address,
    /// The URI of the first call, which differs from that of `home` if the user has changed it
    /// since. A pool's keys are sent only to this origin.
    pub(crate) first_uri: Uri,
    pub(crate) target: Arc<Target>,
    /// The address as the move left it.
    pub(crate) aimed: Address,
}
