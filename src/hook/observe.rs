use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::base::history::{History, StopReason};

/// A step in a call, as told to an [observer](super::RetryHookLayer::observe).
///
/// A call that is dropped reports nothing more, but to an observer of
/// [all](super::RetryHookLayer::observe_all) steps.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum CallEvent<'a> {
    /// A request is being sent.
    #[non_exhaustive]
    AttemptStarted {
        /// The attempt's number, from 1.
        attempt: u32,
        /// The request may take effect, as with an MCP tool. A server that drops the call now should
        /// answer with an error that is made [`after_acting`](crate::ModelError::after_acting).
        may_act: bool,
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
    /// A response has arrived. In a model call it means model
    /// output, held back or not, and repeats up to four times a second while that keeps coming.
    #[non_exhaustive]
    Receiving {
        /// The attempt's number.
        attempt: u32,
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
    /// There will be another attempt. Reported before the wait.
    #[non_exhaustive]
    RetryScheduled {
        /// The number of the attempt that is being discarded.
        attempt: u32,
        /// How it ended: see [`Record::outcome`](super::Record::outcome).
        outcome: &'a str,
        /// The name of the policy that won the vote, or else `fallback` or `patient`.
        policy: &'a str,
        /// Its reason: one bounded line, with control characters escaped.
        reason: &'a str,
        /// The wait before the next attempt, as far as it is known now.
        delay: Duration,
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
    /// The last outcome failed or was rejected, and will not be retried. `Finished` follows.
    #[non_exhaustive]
    GaveUp {
        /// Why there is no retry.
        reason: StopReason,
        /// The call's attempts.
        history: &'a History,
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
    /// The call is over, for better or worse. In a model call,
    /// that is when its stream ends, or for a stream in an unknown format, when it is handed over.
    #[non_exhaustive]
    Finished {
        /// The call's attempts.
        history: &'a History,
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
    /// The call waits for [`Health`](crate::Health) to admit it. This repeats every few seconds.
    #[non_exhaustive]
    Waiting {
        /// Why.
        reason: &'a str,
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
    /// The outcome of an attempt has put its target on hold.
    #[non_exhaustive]
    Held {
        /// Why.
        reason: &'a str,
        /// The time until the target is probed.
        length: Duration,
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
    /// The attempt that has just started tests a target after a hold.
    #[non_exhaustive]
    Probing {
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
    /// An attempt has no output yet, and a second one is about to start beside it.
    #[non_exhaustive]
    Hedging {
        /// The number of the slow attempt.
        attempt: u32,
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
    /// The call has begun. Exactly one of `Finished` and `Dropped` will follow. Only for
    /// [`observe_all`](super::RetryHookLayer::observe_all).
    #[non_exhaustive]
    Began {
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
    /// The caller dropped the call before it had finished. Only for
    /// [`observe_all`](super::RetryHookLayer::observe_all).
    #[non_exhaustive]
    Dropped {
        /// The call's attempts. In a model call, one that was open is there as `dropped`.
        history: &'a History,
        /// See [`call`](Self::call).
        call: u64,
        /// See [`target`](Self::target).
        target: &'a str,
    },
}

impl<'a> CallEvent<'a> {
    /// The call's number, which no other call in this process has.
    pub fn call(&self) -> u64 {
        self.subject().0
    }

    /// The model and the host, as in `small at api.example.com`: one bounded line, without
    /// credentials. It is empty unless this is a model call.
    pub fn target(&self) -> &'a str {
        self.subject().1
    }

    fn subject(&self) -> (u64, &'a str) {
        let (Self::AttemptStarted { call, target, .. }
        | Self::Receiving { call, target, .. }
        | Self::RetryScheduled { call, target, .. }
        | Self::GaveUp { call, target, .. }
        | Self::Finished { call, target, .. }
        | Self::Waiting { call, target, .. }
        | Self::Held { call, target, .. }
        | Self::Probing { call, target, .. }
        | Self::Hedging { call, target, .. }
        | Self::Began { call, target, .. }
        | Self::Dropped { call, target, .. }) = *self;
        (call, target)
    }
}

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
    pub(crate) target: Arc<str>,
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
