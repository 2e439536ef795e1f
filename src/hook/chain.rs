use std::{fmt, sync::Arc};

use super::{CallEvent, RetryPolicy, Tuned, limits::Limits};
use crate::base::{history::StopReason, usage::Usage};

type Policy<Req, Res, E> = Arc<dyn RetryPolicy<Req, Res, E>>;
type Observer = Arc<dyn Fn(&CallEvent<'_>) + Send + Sync>;
type Summarize<Res, E> = fn(&Result<Res, E>) -> Summary;

/// Everything that a layer's calls have in common.
pub(crate) struct Chain<Req, Res, E> {
    /// Outermost first.
    pub(super) policies: Vec<Policy<Req, Res, E>>,
    /// Some policy is more than a closure, and so may have a `prepare`.
    prepares: bool,
    pub(crate) observers: Vec<Observer>,
    pub(crate) limits: Limits,
    /// Set by an owner that can see into responses. It then reports `Receiving` itself.
    pub(crate) summarize: Option<Summarize<Res, E>>,
}

/// What the history needs to know about an outcome.
pub(crate) struct Summary {
    /// A label for what went wrong, if anything did.
    pub(crate) failure: Option<&'static str>,
    /// Why the call stops, if this is a failure that no policy wants to retry.
    pub(crate) stop: StopReason,
    pub(crate) usage: Option<Usage>,
    /// The response is still streaming: if it is accepted, the call will be reopened at its end.
    pub(crate) open: bool,
}

impl<Req, Res, E> Chain<Req, Res, E> {
    pub(crate) fn new() -> Self {
        let (policies, observers) = Default::default();
        Self { policies, prepares: false, observers, limits: Limits::NONE, summarize: None }
    }

    pub(crate) fn add(&mut self, policy: impl RetryPolicy<Req, Res, E> + 'static) {
        self.prepares = true;
        self.add_closure(policy);
    }

    pub(crate) fn add_outermost(&mut self, policy: impl RetryPolicy<Req, Res, E> + 'static) {
        self.add(policy);
        self.policies.rotate_right(1);
    }

    pub(crate) fn add_closure(&mut self, closure: impl RetryPolicy<Req, Res, E> + 'static) {
        self.policies.push(Arc::new(closure));
    }

    /// Adjusts the policy that was added last, if there is one.
    pub(crate) fn tune_last(
        &mut self,
        tune: impl FnOnce(Policy<Req, Res, E>) -> Tuned<Policy<Req, Res, E>>,
    ) where
        Req: 'static,
        Res: 'static,
        E: 'static,
    {
        match self.policies.last_mut() {
            Some(last) => *last = Arc::new(tune(last.clone())),
            None => tracing::warn!("`times`, `with_backoff` or `named` has no policy before it"),
        }
    }

    #[inline]
    pub(super) fn prepare(&self, request: &mut Req) {
        if self.prepares {
            self.policies.iter().for_each(|policy| policy.prepare(request));
        }
    }

    #[inline]
    pub(crate) fn notify(&self, event: CallEvent<'_>) {
        for observer in &self.observers {
            observer(&event);
        }
    }

    /// Whether anyone will read the history of a call that succeeds at once.
    pub(super) fn is_watched(&self) -> bool {
        !self.observers.is_empty() || self.summarize.is_some()
    }

    pub(super) fn summary(&self, result: &Result<Res, E>) -> Summary {
        match self.summarize {
            Some(summarize) => summarize(result),
            None => Summary {
                failure: result.is_err().then_some("error"),
                stop: StopReason::NotRetryable,
                usage: None,
                open: false,
            },
        }
    }
}

impl<Req, Res, E> Clone for Chain<Req, Res, E> {
    fn clone(&self) -> Self {
        Self {
            policies: self.policies.clone(),
            prepares: self.prepares,
            observers: self.observers.clone(),
            limits: self.limits.clone(),
            summarize: self.summarize,
        }
    }
}

impl<Req, Res, E> fmt::Debug for Chain<Req, Res, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.policies.iter().map(|policy| policy.name())).finish()
    }
}
