use std::{fmt, sync::Arc};

use super::{Observer, RetryPolicy, limits::Limits};

type Policy<Req, Res, E> = Arc<dyn RetryPolicy<Req, Res, E>>;
type FailWith<Res, E> = Arc<dyn Fn(Res, &str) -> E + Send + Sync>;

/// Everything that a layer's calls have in common.
pub(crate) struct Chain<Req, Res, E> {
    /// Outermost first.
    pub(crate) entries: Vec<Entry<Req, Res, E>>,
    /// Some policy is more than a closure, and so may have a `prepare`.
    prepares: bool,
    pub(crate) has_closures: bool,
    pub(super) fail_with: Option<FailWith<Res, E>>,
    pub(crate) observers: Option<Arc<Vec<Observer>>>,
    pub(crate) limits: Limits,
}

pub(crate) struct Entry<Req, Res, E> {
    pub(super) policy: Policy<Req, Res, E>,
    /// The setting that governs the policy, which an error points to if the policy ends a call.
    pub(crate) setting: Option<&'static str>,
}

impl<Req, Res, E> Chain<Req, Res, E> {
    pub(crate) fn new() -> Self {
        Self {
            entries: Vec::new(),
            prepares: false,
            has_closures: false,
            fail_with: None,
            observers: None,
            limits: Limits::NONE,
        }
    }

    pub(crate) fn add(
        &mut self,
        policy: impl RetryPolicy<Req, Res, E> + 'static,
    ) -> &mut Entry<Req, Res, E> {
        self.prepares = true;
        self.entries.push(Entry { policy: Arc::new(policy), setting: None });
        self.entries.last_mut().expect("added on the line above")
    }

    pub(crate) fn add_closure(&mut self, closure: impl RetryPolicy<Req, Res, E> + 'static) {
        self.has_closures = true;
        self.entries.push(Entry { policy: Arc::new(closure), setting: None });
    }

    /// Adjusts the policy that was added last, if there is one.
    pub(crate) fn tune_last<P>(&mut self, tune: impl FnOnce(Policy<Req, Res, E>) -> P)
    where
        P: RetryPolicy<Req, Res, E> + 'static,
    {
        match self.entries.last_mut() {
            Some(last) => last.policy = Arc::new(tune(last.policy.clone())),
            None => tracing::warn!("`times`, `with_backoff` or `named` has no policy before it"),
        }
    }

    /// Runs each policy's `prepare`, and `then` after each with its place.
    #[inline]
    pub(crate) fn prepare(&self, request: &mut Req, mut then: impl FnMut(usize, &mut Req)) {
        if self.prepares {
            for (place, entry) in self.entries.iter().enumerate() {
                entry.policy.prepare(request);
                then(place, request);
            }
        }
    }

    pub(crate) fn add_observer(&mut self, observer: Observer) {
        Arc::make_mut(self.observers.get_or_insert_default()).push(observer);
    }
}

impl<Req, Res, E> Clone for Chain<Req, Res, E> {
    fn clone(&self) -> Self {
        let entries = self.entries.iter().map(|e| Entry { policy: e.policy.clone(), ..*e });
        Self {
            entries: entries.collect(),
            fail_with: self.fail_with.clone(),
            observers: self.observers.clone(),
            limits: self.limits.clone(),
            ..*self
        }
    }
}

impl<Req, Res, E> fmt::Debug for Chain<Req, Res, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries.iter().map(|entry| entry.policy.name())).finish()
    }
}
