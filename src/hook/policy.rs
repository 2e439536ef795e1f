use std::{marker::PhantomData, sync::Arc};

use super::{Attempt, Decision, Verdict};
use crate::base::backoff::Backoff;

/// Decides whether the outcome of an attempt should be retried.
///
/// One value serves every call, so it takes `&self`. State that belongs to one call goes in
/// [`Attempt::with_state`].
///
/// ```
/// use std::time::Duration;
/// use tower_retry_hook::{Attempt, Decision, Retry, RetryPolicy, Verdict};
///
/// struct ShortenOnError;
///
/// impl<Res, E> RetryPolicy<String, Res, E> for ShortenOnError {
///     fn decide(&self, attempt: &Attempt<'_, String, Res, E>) -> Decision<String> {
///         if attempt.error().is_none() || attempt.request().is_empty() {
///             return Verdict::Pass.into();
///         }
///         Retry::because("the prompt may be too long")
///             .after(Duration::from_millis(200))
///             .edit(|prompt: &mut String| *prompt = prompt.chars().skip(100).collect())
///             .into()
///     }
/// }
/// ```
pub trait RetryPolicy<Req, Res, E>: Send + Sync {
    /// Votes on an outcome. Runs once for each attempt, failed or successful, when it has ended.
    fn decide(&self, attempt: &Attempt<'_, Req, Res, E>) -> Decision<Req>;

    /// Runs once in each call, before the first attempt.
    fn prepare(&self, _request: &mut Req) {}

    /// Runs when a retry that this policy voted for really happens, before the wait.
    ///
    /// State that calls share is spent here, since a vote can still be overruled.
    fn on_retry(&self, _attempt: &Attempt<'_, Req, Res, E>) {}

    /// How many retries the policy may ask for in one call. Past that, its
    /// [`Retry`](super::Verdict::Retry) counts as [`Exhausted`](super::Verdict::Exhausted).
    /// [`times`](super::PolicyExt::times) replaces it. By default there is no limit.
    fn max_retries(&self) -> Option<u32> {
        None
    }

    /// The name in logs and in the history. By default, the type's.
    fn name(&self) -> &'static str {
        let name = std::any::type_name::<Self>();
        let path = name.split('<').next().unwrap_or(name);
        path.rsplit("::").next().unwrap_or(path)
    }
}

impl<Req, Res, E, P> RetryPolicy<Req, Res, E> for Arc<P>
where
    P: RetryPolicy<Req, Res, E> + ?Sized,
{
    fn decide(&self, attempt: &Attempt<'_, Req, Res, E>) -> Decision<Req> {
        (**self).decide(attempt)
    }

    fn prepare(&self, request: &mut Req) {
        (**self).prepare(request);
    }

    fn on_retry(&self, attempt: &Attempt<'_, Req, Res, E>) {
        (**self).on_retry(attempt);
    }

    fn max_retries(&self) -> Option<u32> {
        (**self).max_retries()
    }

    fn name(&self) -> &'static str {
        (**self).name()
    }
}

/// Adjusts any policy.
pub trait PolicyExt<Req, Res, E>: RetryPolicy<Req, Res, E> + Sized {
    /// Allows the policy this many retries in a call, in place of its own limit.
    fn times(self, retries: u32) -> Tuned<Self, fn(Req, Res, E)> {
        Tuned { times: Some(retries), ..Tuned::new(self) }
    }

    /// Delays the policy's retries, by its own count of them. A longer wait that it names with
    /// [`after`](super::Retry::after) still holds.
    fn with_backoff(self, backoff: Backoff) -> Tuned<Self, fn(Req, Res, E)> {
        Tuned { backoff: Some(backoff), ..Tuned::new(self) }
    }

    /// Names the policy in logs and in the history.
    fn named(self, name: &'static str) -> Tuned<Self, fn(Req, Res, E)> {
        Tuned { name: Some(name), ..Tuned::new(self) }
    }
}

impl<Req, Res, E, P: RetryPolicy<Req, Res, E>> PolicyExt<Req, Res, E> for P {}

/// A policy adjusted by [`PolicyExt`].
///
/// `Types` holds the request, response and error types, so that those of a generic policy are
/// inferred from the layer that it joins.
#[derive(Clone, Debug)]
pub struct Tuned<P, Types> {
    policy: P,
    times: Option<u32>,
    backoff: Option<Backoff>,
    name: Option<&'static str>,
    types: PhantomData<Types>,
}

impl<P, Types> Tuned<P, Types> {
    fn new(policy: P) -> Self {
        Self { policy, times: None, backoff: None, name: None, types: PhantomData }
    }
}

impl<Req: 'static, Res, E, P> RetryPolicy<Req, Res, E> for Tuned<P, fn(Req, Res, E)>
where
    P: RetryPolicy<Req, Res, E>,
{
    fn decide(&self, attempt: &Attempt<'_, Req, Res, E>) -> Decision<Req> {
        let decision = self.policy.decide(attempt);
        let Some(backoff) = self.backoff else { return decision };
        let retries = attempt.retries();
        decision.map_retry(move |retry| retry.backing_off(backoff.delay(retries)))
    }

    fn prepare(&self, request: &mut Req) {
        self.policy.prepare(request);
    }

    fn on_retry(&self, attempt: &Attempt<'_, Req, Res, E>) {
        self.policy.on_retry(attempt);
    }

    fn max_retries(&self) -> Option<u32> {
        self.times.or_else(|| self.policy.max_retries())
    }

    fn name(&self) -> &'static str {
        self.name.unwrap_or_else(|| self.policy.name())
    }
}

impl<Req, Res, E> RetryPolicy<Req, Res, E> for Backoff {
    fn decide(&self, attempt: &Attempt<'_, Req, Res, E>) -> Decision<Req> {
        Verdict::NotBefore(self.delay(attempt.floors())).into()
    }

    fn name(&self) -> &'static str {
        "backoff"
    }
}

/// A closure as a policy, under a name.
#[derive(Clone)]
pub(crate) struct Closure<F>(pub(crate) &'static str, pub(crate) F);

impl<Req, Res, E, F, D> RetryPolicy<Req, Res, E> for Closure<F>
where
    F: Fn(&Attempt<'_, Req, Res, E>) -> D + Send + Sync,
    D: Into<Decision<Req>>,
{
    fn decide(&self, attempt: &Attempt<'_, Req, Res, E>) -> Decision<Req> {
        (self.1)(attempt).into()
    }

    fn name(&self) -> &'static str {
        self.0
    }
}

/// A predicate as a policy. As a [`Closure`] its decision would be copied on each healthy call.
pub(crate) struct RetryIf<F>(pub(crate) F);

impl<Req, Res, E, F> RetryPolicy<Req, Res, E> for RetryIf<F>
where
    F: Fn(&Attempt<'_, Req, Res, E>) -> bool + Send + Sync,
{
    fn decide(&self, attempt: &Attempt<'_, Req, Res, E>) -> Decision<Req> {
        if !(self.0)(attempt) {
            return Decision::Now(Verdict::Pass);
        }
        retry_without_a_reason(attempt.result().is_ok())
    }

    fn name(&self) -> &'static str {
        "retry_if"
    }
}

#[cold]
#[inline(never)]
fn retry_without_a_reason<Req>(is_ok: bool) -> Decision<Req> {
    let reason = if is_ok { "the response was not accepted" } else { "the attempt failed" };
    Decision::Now(Verdict::Retry(super::Retry::because(reason)))
}
