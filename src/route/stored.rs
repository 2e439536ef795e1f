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
    model::{ModelRequest, ModelResponse, Target, request::secrets},
    wire::{previous, request::Purpose},
};

/// At least this many of the latest answers are remembered, and at most twice as many.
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
    /// Takes note of a whole answer to the `aimed` request, which began under `first_id` if it was
    /// resumed.
    pub(crate) fn note(
        &self,
        response: &mut ModelResponse,
        aimed: &ModelRequest,
        first_id: Option<&str>,
    ) {
        if !response.request().dialect().is_some_and(previous::is_kept_by) {
            return;
        }
        let request = &response.request().clone();
        let Some(id) = response.pieces().id() else { return };
        let at =
            request.memory().target.clone().filter(|_| !only_the_model_differs(request, aimed));
        if let Some(first_id) = first_id.filter(|first_id| *first_id != id) {
            self.insert(
                self.key(request, first_id),
                Stored { at: at.clone(), id: Some(id.into()) },
            );
        }
        if at.is_some() {
            self.insert(self.key(request, id), Stored { at, id: None });
        }
    }

    /// `request` as it must be sent, if it names one of these answers.
    pub(crate) fn follow(&self, request: &ModelRequest) -> Option<ModelRequest> {
        let profile = request.profile();
        let may_name = profile.dialect.is_some_and(previous::is_kept_by)
            || matches!(profile.purpose, Purpose::Manage | Purpose::Compute);
        if !may_name || lock(&self.halves)[0].is_empty() {
            return None;
        }
        let named = previous::id(request.uri(), request.body())?;
        let key = self.key(request, &named);
        let Stored { at, id } =
            lock(&self.halves).iter().find_map(|half| half.get(&key).cloned())?;
        let mut request = request.clone();
        let id = id.as_deref().unwrap_or(&named);
        if id != named {
            request.check_unsigned().ok()?;
            let (uri, body) = previous::with_id(request.uri(), request.body(), id)?;
            *request.uri_mut() = uri;
            request.set_body(body);
        }
        if at.is_some() {
            aim::choose(&mut request, at.as_ref());
        }
        // A target with a whole URL has no place for an id in the path.
        let aimed = aim::aim(&request).ok()?;
        (previous::id(aimed.uri(), aimed.body())? == id).then_some(request)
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
