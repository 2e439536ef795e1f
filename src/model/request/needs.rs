//! What a call needs of its attempts. It rides in the request, and outlives any edit of that.

use std::sync::Arc;

use super::{ModelRequest, Watcher};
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

    /// Marks this as a call's own request, so that a replacement can be told from an edit.
    pub(crate) fn claim(&mut self) {
        self.call = fastrand::u64(1..);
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
        self.routed |= before.routed;
        let first_uri = &mut self.inner().first_uri;
        *first_uri = before.inner.first_uri.clone().or(first_uri.take());
        let (needs, before) = (self.needs_mut(), before.needs());
        needs.delivery = needs.delivery.or(before.delivery);
        needs.turn |= before.turn;
        needs.reply |= before.reply;
        needs.only_if_unsent |= before.only_if_unsent;
        needs.watchers.retain(|own| !before.watchers.iter().any(|other| Arc::ptr_eq(own, other)));
        needs.watchers.extend(before.watchers.iter().cloned());
        true
    }
}
