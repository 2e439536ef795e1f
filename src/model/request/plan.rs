//! What the caller and the policies ask of a call. They say it to the request, and the call takes it
//! from there into its [`Plan`].

use std::sync::Arc;

use super::{Asks, MakeWatcher, ModelRequest, Watcher};
use crate::{
    model::{Delivery, ModelError, Target},
    wire::Event,
};

impl ModelRequest {
    /// Chooses the delivery for this request, over that of the layer.
    pub fn with_delivery(mut self, delivery: Delivery) -> Self {
        self.choices.delivery = Some(delivery);
        self
    }

    /// Makes sure that policies see the whole [`Reply`](crate::Reply). For a policy's `prepare`.
    ///
    /// It switches the call to [`Delivery::Complete`]. If a delivery was chosen, that stays, and the
    /// answer is judged at the end of its stream.
    pub fn require_reply(&mut self) {
        self.ask().reply = true;
    }

    /// Shows each event of output (text, reasoning, refusal, tool call) to a watcher before the
    /// caller gets it, for the length of one call. For a policy's `prepare`.
    ///
    /// `make` makes one for each attempt. If the watcher returns an error, the attempt fails with
    /// it, and the policies decide as usual.
    pub fn add_watcher<F, W>(&mut self, make: F)
    where
        F: Fn() -> W + Send + Sync + 'static,
        W: FnMut(&Event) -> Result<(), ModelError> + Send + 'static,
    {
        self.ask().watchers.push(Arc::new(move || Box::new(make()) as Watcher));
    }

    pub(crate) fn has_asks(&self) -> bool {
        self.asks.is_some()
    }

    pub(crate) fn ask(&mut self) -> &mut Asks {
        Arc::make_mut(self.asks.get_or_insert_default())
    }
}

/// How a call reads each of its attempts.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    /// The delivery that was chosen, if one was.
    pub(crate) delivery: Option<Delivery>,
    /// A policy needs the whole reply.
    pub(crate) reply: bool,
    /// The provider's own turn is wanted.
    pub(crate) turn: bool,
    pub(crate) watchers: Vec<MakeWatcher>,
}

impl Plan {
    /// Adds all that has been asked of `request`, and returns the fallbacks that were named.
    pub(crate) fn drain(&mut self, request: &mut ModelRequest) -> Vec<Arc<Target>> {
        self.delivery = request.choices.delivery.or(self.delivery);
        self.turn |= request.choices.turn;
        let Some(asks) = request.asks.take().map(Arc::unwrap_or_clone) else { return Vec::new() };
        self.reply |= asks.reply;
        self.turn |= asks.turn;
        self.watchers.extend(asks.watchers);
        asks.fallbacks
    }
}
