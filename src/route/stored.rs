//! Follows a stored answer to where it is stored.
//!
//! A caller that goes on from a response names it by its id. If a fallback made it, only that account
//! has it. If it was resumed, the provider has its end under the continuation's id.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    mem,
    sync::{Arc, Mutex},
};

use super::{aim, moves::only_the_model_differs};
use crate::{
    base::lock,
    model::{ModelRequest, ModelResponse, Target, read::OnId, request::secrets},
    wire::{request::Purpose, stored},
};

/// At least this many of the latest ids are remembered, and at most twice as many.
const REMEMBERED: usize = 50_000;

/// The answers that are not stored where their callers would look.
#[derive(Default)]
pub(crate) struct StoredAnswers {
    hasher: RandomState,
    /// The newer half, and the older one.
    halves: Mutex<[HashMap<u64, Stored>; 2]>,
}

#[derive(Clone)]
struct Stored {
    /// `None` for the caller's own account.
    at: Option<Arc<Target>>,
    /// The provider's id, if the caller knows another.
    id: Option<Arc<str>>,
}

impl StoredAnswers {
    /// What takes note of each id in the answer to `aimed`, if that is stored with another account than
    /// that of the caller's `request`.
    pub(crate) fn recorder(
        self: &Arc<Self>,
        request: &ModelRequest,
        aimed: &ModelRequest,
    ) -> Option<OnId> {
        let at = Some(elsewhere(request, aimed)?);
        let (this, request) = (self.clone(), request.clone());
        Some(Arc::new(move |id| {
            this.insert(this.key(&request, id), Stored { at: at.clone(), id: None })
        }))
    }

    /// Takes note of a whole answer to the `aimed` request, which its caller knows by `first_id`.
    pub(crate) fn note_resumed(
        &self,
        response: &mut ModelResponse,
        aimed: &ModelRequest,
        first_id: &str,
    ) {
        let key = self.key(response.request(), first_id);
        let at = elsewhere(response.request(), aimed);
        if aimed.dialect().is_some_and(stored::is_kept_by)
            && let Some(id) = response.pieces().id().filter(|id| *id != first_id)
        {
            self.insert(key, Stored { at, id: Some(id.into()) });
        }
    }

    /// `request` as it must be sent, if it names any part of these answers.
    pub(crate) fn follow(&self, request: &ModelRequest) -> Option<ModelRequest> {
        let profile = request.profile();
        let may_name = profile.dialect.is_some_and(stored::is_kept_by)
            || matches!(profile.purpose, Purpose::Manage | Purpose::Compute);
        if !may_name || lock(&self.halves)[0].is_empty() {
            return None;
        }
        let find = |named: String| {
            let key = self.key(request, &named);
            Some((lock(&self.halves).iter().find_map(|half| half.get(&key).cloned())?, named))
        };
        let (Stored { at, id }, named) =
            stored::named_in(request.uri(), request.body()).into_iter().find_map(find)?;

        let mut request = request.clone();
        if let Some(id) = &id {
            request.check_unsigned().ok()?;
            let (uri, body) = stored::with_id(request.uri(), request.body(), &named, id)?;
            *request.uri_mut() = uri;
            request.set_body(body);
        }
        if at.is_some() {
            aim::choose(&mut request, at.as_ref());
        }
        // A target with a whole URL has no place for an id in the path.
        let aimed = aim::aim(&request).ok()?;
        let id = id.as_deref().unwrap_or(&named);
        stored::named_in(aimed.uri(), aimed.body()).iter().any(|kept| kept == id).then_some(request)
    }

    /// It includes the caller's account, so that no caller can reach another's answers.
    fn key(&self, request: &ModelRequest, id: &str) -> u64 {
        self.hasher.hash_one((secrets::origin(request.uri()), request.account(), id))
    }

    fn insert(&self, key: u64, stored: Stored) {
        let [newer, older] = &mut *lock(&self.halves);
        if newer.len() >= REMEMBERED {
            *older = mem::take(newer);
        }
        newer.insert(key, stored);
    }
}

/// The target of `aimed`, if that keeps answers and has another account than the caller's `request`.
fn elsewhere(request: &ModelRequest, aimed: &ModelRequest) -> Option<Arc<Target>> {
    let target = aimed.memory().target.clone()?;
    (stored::is_kept_by(aimed.dialect()?) && !only_the_model_differs(request, aimed))
        .then_some(target)
}
