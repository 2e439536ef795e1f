use std::{sync::Arc, time::Duration};

use http::Extensions;

use crate::base::history::{History, StopReason};

/// Gives each variant the fields that say which call it is about.
macro_rules! events {
    ($a:lifetime; $($(#[$doc:meta])* $name:ident { $($fields:tt)* },)*) => {
        /// A step in a call, as told to an [observer](super::RetryHookLayer::observe).
        ///
        /// A call that is dropped reports nothing more, but to an observer of
        /// [all](super::RetryHookLayer::observe_all) steps.
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub enum CallEvent<$a> {
            $($(#[$doc])* #[non_exhaustive] $name {
                $($fields)*
                /// See [`call`](Self::call).
                call: u64,
                /// See [`target`](Self::target).
                target: &$a str,
                /// See [`extensions`](Self::extensions).
                extensions: &$a Extensions,
            },)*
        }

        impl<$a> CallEvent<$a> {
            fn subject(&self) -> (u64, &$a str, &$a Extensions) {
                match *self {
                    $(Self::$name { call, target, extensions, .. } => (call, target, extensions),)*
                }
            }
        }
    };
}

events! {
    'a;
    /// A request is being sent.
    AttemptStarted {
        /// The attempt's number, from 1.
        attempt: u32,
        /// The request may take effect, as with an MCP tool. A server that drops the call now should
        /// answer with an error that is made [`after_acting`](crate::ModelError::after_acting).
        may_act: bool,
    },
    /// A response has arrived. In a model call it means model
    /// output, held back or not, and repeats up to four times a second while that keeps coming.
    Receiving {
        /// The attempt's number.
        attempt: u32,
    },
    /// There will be another attempt. Reported before the wait.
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
    },
    /// The last outcome failed or was rejected, and will not be retried. `Finished` follows.
    GaveUp {
        /// Why there is no retry.
        reason: StopReason,
        /// The call's attempts.
        history: &'a History,
    },
    /// The call is over, for better or worse. In a model call,
    /// that is when its stream ends, or for a stream in an unknown format, when it is handed over.
    Finished {
        /// The call's attempts.
        history: &'a History,
    },
    /// The call waits for [`Health`](crate::Health) to admit it. This repeats every few seconds.
    Waiting {
        /// Why.
        reason: &'a str,
    },
    /// The outcome of an attempt has put its target on hold.
    Held {
        /// Why.
        reason: &'a str,
        /// The time until the target is probed.
        length: Duration,
    },
    /// The attempt that has just started tests a target after a hold.
    Probing {},
    /// An attempt has no output yet, and a second one is about to start beside it.
    Hedging {
        /// The number of the slow attempt.
        attempt: u32,
    },
    /// The call has begun. Exactly one of `Finished` and `Dropped` will follow. Only for
    /// [`observe_all`](super::RetryHookLayer::observe_all).
    Began {},
    /// The caller dropped the call before it had finished. Only for
    /// [`observe_all`](super::RetryHookLayer::observe_all).
    Dropped {
        /// The call's attempts. In a model call, one that was open is there as `dropped`.
        history: &'a History,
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

    /// The extensions that a model call's request began with, such as its tenant. They are empty for
    /// any other call.
    pub fn extensions(&self) -> &'a Extensions {
        self.subject().2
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
    pub(super) observers: Arc<Vec<Observer>>,
    pub(crate) call: u64,
    pub(crate) target: Arc<str>,
    pub(crate) extensions: Arc<Extensions>,
}

impl Notifier {
    /// The same call, for an event about another target.
    pub(crate) fn at(&self, target: &str) -> Self {
        Self { target: target.into(), ..self.clone() }
    }

    pub(crate) fn tell(&self, event: CallEvent<'_>) {
        let for_all = !matches!(event, CallEvent::Began { .. } | CallEvent::Dropped { .. });
        for observer in self.observers.iter().filter(|observer| observer.all || for_all) {
            (observer.hear)(&event);
        }
    }
}

/// Tells an `Option` of a [`Notifier`] of an event, which is written with its own fields alone.
macro_rules! tell {
    ($notifier:expr, $event:ident { $($fields:tt)* }) => {
        if let Some(notifier) = $notifier {
            let (call, target, extensions) = (notifier.call, &*notifier.target, &*notifier.extensions);
            notifier.tell($crate::hook::CallEvent::$event { call, target, extensions, $($fields)* });
        }
    };
}
pub(crate) use tell;
