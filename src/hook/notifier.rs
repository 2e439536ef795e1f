//! Tells observers of one call's events.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::CallEvent;

#[derive(Clone)]
pub(crate) struct Observer {
    pub(crate) hear: Arc<dyn Fn(&CallEvent<'_>) + Send + Sync>,
    /// It also hears `Began` and `Dropped`.
    pub(crate) all: bool,
}

#[derive(Clone)]
pub(crate) struct Notifier {
    observers: Arc<Vec<Observer>>,
    call: u64,
    pub(super) target: Arc<str>,
}

impl Notifier {
    pub(super) fn new(observers: Arc<Vec<Observer>>, target: Arc<str>) -> Self {
        static CALLS: AtomicU64 = AtomicU64::new(1);
        Self { observers, call: CALLS.fetch_add(1, Relaxed), target }
    }

    /// `event` is given the call's number and its target.
    pub(crate) fn tell<'a>(&'a self, event: impl FnOnce(u64, &'a str) -> CallEvent<'a>) {
        let event = event(self.call, &self.target);
        let for_all = !matches!(event, CallEvent::Began { .. } | CallEvent::Dropped { .. });
        for observer in self.observers.iter().filter(|observer| observer.all || for_all) {
            (observer.hear)(&event);
        }
    }
}
