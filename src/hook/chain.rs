use std::{fmt, sync::Arc};

use super::{CallEvent, RetryPolicy, limits::Limits, observe::Observer};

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
    pub(crate) policy: Policy<Req, Res, E>,
    /// The setting that governs the policy, which an error points to if the policy ends a call.
    pub(crate) setting: Option<&'static str>,
}

impl<Req, Res, E> Chain<Req, Res, E> {
    pub(crate) fn add(
        &mut self,
        policy: impl RetryPolicy<Req, Res, E> + 'static,
    ) -> &mut Entry<Req, Res, E> {
        self.prepares = true;
        self.entries.push(Entry { policy: Arc::new(policy), setting: None });
        self.entries.last_mut().expect("added on the line above")
    }

    /// Adds a user's closure, which has no limit of its own.
    pub(crate) fn add_unlimited(&mut self, policy: impl RetryPolicy<Req, Res, E> + 'static) {
        self.has_closures = true;
        self.entries.push(Entry { policy: Arc::new(policy), setting: None });
    }

    /// Adjusts the policy that was added last.
    #[track_caller]
    pub(crate) fn tune_last<P>(&mut self, tune: impl FnOnce(Policy<Req, Res, E>) -> P)
    where
        P: RetryPolicy<Req, Res, E> + 'static,
    {
        let last = self.entries.last_mut().expect(
"`times`, `with_backoff` and `named` follow a policy: for the whole call, set `max_attempts`");
        last.policy = Arc::new(tune(last.policy.clone()));
    }

    #[inline]
    pub(crate) fn prepare(&self, request: &mut Req) {
        if self.prepares {
            self.entries.iter().for_each(|entry| entry.policy.prepare(request));
        }
    }

    pub(crate) fn add_observer<F>(&mut self, hear: F, all: bool)
    where
        F: Fn(&CallEvent<'_>) + Send + Sync + 'static,
    {
        let observer = Observer { hear: Arc::new(hear), all };
        Arc::make_mut(self.observers.get_or_insert_default()).push(observer);
    }
}

impl<Req, Res, E> Default for Chain<Req, Res, E> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            prepares: false,
            has_closures: false,
            fail_with: None,
            observers: None,
            limits: Limits::NONE,
        }
    }
}

clone_fields!(Chain<Req, Res, E> { entries, prepares, has_closures, fail_with, observers, limits });

clone_fields!(Entry<Req, Res, E> { policy, setting });

impl<Req, Res, E> fmt::Debug for Chain<Req, Res, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries.iter().map(|entry| entry.policy.name())).finish()
    }
}
