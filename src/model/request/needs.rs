//! What a call needs of its attempts. It rides in the request, and outlives any edit of that.

use std::sync::Arc;

use super::{Inner, MakeWatcher, ModelRequest, Watcher};
use crate::{
    model::{Delivery, ModelError},
    wire::Event,
};

impl ModelRequest {
    /// Chooses the delivery for this call, over that of the layer.
    pub fn with_delivery(mut self, delivery: Delivery) -> Self {
        self.needs_mut().delivery = Some(delivery);
        self
    }

    /// Makes sure that policies see the whole [`Reply`](crate::Reply). For a policy's `prepare`.
    ///
    /// It switches the call to [`Delivery::Complete`]. If a delivery was chosen, that stays, and the
    /// answer is judged at the end of its stream.
    pub fn require_reply(&mut self) {
        self.needs_mut().reply = true;
    }

    /// Shows each event of output (text, reasoning, refusal, tool call) to a watcher before the
    /// caller gets it. For a policy's `prepare`.
    ///
    /// `make` makes one for each attempt. If the watcher returns an error, the attempt fails with
    /// it, and the policies decide as usual.
    pub fn add_watcher<F, W>(&mut self, make: F)
    where
        F: Fn() -> W + Send + Sync + 'static,
        W: FnMut(&Event) -> Result<(), ModelError> + Send + 'static,
    {
        self.needs_mut().watchers.push(Arc::new(move || Box::new(make()) as Watcher));
    }

    /// The delivery in force, given the layer's.
    pub(crate) fn delivery(&self, of_layer: Option<Delivery>) -> Delivery {
        match self.needs().delivery.or(of_layer) {
            _ if !self.profile().stream => Delivery::Complete,
            Some(chosen) => chosen,
            None if self.needs().reply => Delivery::Complete,
            None => Delivery::FirstOutput,
        }
    }

    /// Marks this as a new call's own request, so that a replacement can be told from an edit.
    /// What an earlier call kept in it for itself is forgotten.
    pub(crate) fn begin_call(&mut self) {
        self.call = fastrand::u64(1..);
        self.tailor();
        let needs = self.needs();
        if self.inner.without_feedback.is_some()
            || !needs.watchers_of_the_call.is_empty()
            || !needs.fallbacks.is_empty()
        {
            let Inner { without_feedback, needs, .. } = self.inner();
            let ended = std::mem::take(&mut needs.watchers_of_the_call);
            needs.watchers.retain(|watcher| !is_among(watcher, &ended));
            needs.fallbacks.clear();
            *without_feedback = None;
        }
    }

    /// After the policies' `prepare`, which began with `unprepared`.
    pub(crate) fn end_preparation(&mut self, unprepared: &Self) {
        self.reclaim(unprepared);
        let added = self.needs().watchers.iter();
        let added = added.filter(|watcher| !is_among(watcher, &unprepared.needs().watchers));
        let added: Vec<_> = added.cloned().collect();
        if !added.is_empty() {
            self.needs_mut().watchers_of_the_call = added;
        }
    }

    /// After an edit of `before`. If that put another request in its place, gives this one all
    /// that rode in the first, and returns `true`.
    pub(crate) fn reclaim(&mut self, before: &Self) -> bool {
        if std::mem::replace(&mut self.call, before.call) == before.call {
            return false;
        }
        if self.dialect().is_none() || self.uri().path() == before.uri().path() {
            self.reshape().dialect = self.inner.dialect.or(before.inner.dialect);
        }
        let own = std::mem::replace(self.extensions_mut(), before.extensions().clone());
        self.extensions_mut().extend(own);
        self.inner().repairs.clone_from(&before.inner.repairs);
        self.set_moved(before.inner.moved.clone());
        let (needs, before) = (self.needs_mut(), before.needs());
        needs.delivery = needs.delivery.or(before.delivery);
        needs.turn |= before.turn;
        needs.reply |= before.reply;
        needs.only_if_unsent |= before.only_if_unsent;
        needs.was_shortened |= before.was_shortened;
        needs.forwarded |= before.forwarded;
        needs.watchers.retain(|own| !is_among(own, &before.watchers));
        needs.watchers.extend(before.watchers.iter().cloned());
        needs.watchers_of_the_call.clone_from(&before.watchers_of_the_call);
        true
    }
}

fn is_among(watcher: &MakeWatcher, others: &[MakeWatcher]) -> bool {
    others.iter().any(|other| Arc::ptr_eq(watcher, other))
}
