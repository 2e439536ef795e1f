use std::marker::PhantomData;

use super::{Attempt, Backoff, Decision, RetryPolicy, Verdict};
use crate::model::{ModelError, ModelRequest, ModelResponse};

/// Adjusts any policy.
pub trait PolicyExt<Req, Res, E>: RetryPolicy<Req, Res, E> + Sized {
    /// Allows the policy this many retries in a call, in place of its own limit.
    fn times(self, retries: u32) -> Tuned<Self, fn(Req, Res, E)> {
        Tuned { times: Some(retries), ..Tuned::new(self) }
    }

    /// Delays the policy's retries, by its own count of them.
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
pub struct Tuned<P, Types = fn(ModelRequest, ModelResponse, ModelError)> {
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
        let delay = move |verdict| match verdict {
            Verdict::Retry(retry) => Verdict::Retry(retry.after(backoff.delay(retries))),
            verdict => verdict,
        };
        match decision {
            Decision::Now(verdict) => Decision::Now(delay(verdict)),
            Decision::Later(future) => {
                Decision::Later(Box::pin(async move { delay(future.await) }))
            }
        }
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
