//! The changes to a request that apply to one target only: that target's fields, and its repairs.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use bytes::Bytes;

use super::ModelRequest;
use crate::wire::{
    classify::Refusal,
    edit,
    repair::{Permitted, Repairs},
};

/// How many targets' repairs a request remembers.
const REMEMBERED: usize = 16;

impl ModelRequest {
    /// The body without what is for the current target alone. Edits apply to this.
    pub(crate) fn common_body(&self) -> &Bytes {
        self.inner.common_body.as_ref().unwrap_or(self.body())
    }

    /// Makes the body anew, as the current target needs it.
    pub(super) fn tailor(&mut self) {
        let target = self.memory().moved.as_ref().map(|moved| &moved.target);
        let target = target.filter(|target| target.has_fields()).cloned();
        if target.is_none() && self.memory().repairs.is_empty() && self.inner.common_body.is_none()
        {
            return;
        }
        let common = self.common_body().clone();
        self.put_body(common.clone(), None);
        let mut body = common.clone();
        if let Some((repairs, dialect)) = self.repairs().zip(self.profile().shape) {
            body = repairs.apply(&body, dialect).into();
        }
        if let Some(target) = target {
            body = edit::omit_and_set(&body, &target.omitted, &target.set).into();
        }
        if body != common {
            self.put_body(body, Some(common));
        }
    }

    /// Applies the next repair for `refusal` at the current target, and returns its description.
    pub(crate) fn repair(&mut self, refusal: &Refusal, permitted: Permitted) -> Option<String> {
        self.check_unsigned().ok()?;
        let so_far = self.repairs().cloned().unwrap_or_default();
        let before = self.body().clone();
        let (repairs, done) =
            so_far.extended(refusal, self.common_body(), self.profile().shape?, permitted)?;
        let target = self.target_id();
        self.remember(|memory| {
            memory.repairs.retain(|(other, _)| *other != target);
            memory.repairs.insert(0, (target, Arc::new(repairs)));
            memory.repairs.truncate(REMEMBERED);
        });
        (*self.body() != before).then_some(done)
    }

    /// Undoes the repairs that were made since it was `earlier`.
    pub(crate) fn undo_repairs(&mut self, earlier: &Self) {
        self.remember(|memory| memory.repairs.clone_from(&earlier.memory().repairs));
    }

    fn repairs(&self) -> Option<&Repairs> {
        let target = self.target_id();
        self.memory()
            .repairs
            .iter()
            .find(|(other, _)| *other == target)
            .map(|(_, repairs)| &**repairs)
    }

    /// A hash of the endpoint and any pool's key. The caller's own key is left out, since it may be refreshed.
    fn target_id(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.endpoint().hash(&mut hasher);
        self.memory()
            .moved
            .iter()
            .flat_map(|moved| moved.target.headers.values())
            .for_each(|key| key.hash(&mut hasher));
        hasher.finish()
    }
}
