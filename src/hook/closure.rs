//! Closures as policies.

use super::{Attempt, Decision, Retry, RetryPolicy, Verdict};

pub(crate) struct RetryIf<F>(pub(crate) F);
pub(crate) struct Decide<F>(pub(crate) F);
pub(crate) struct DecideAsync<F>(pub(crate) F);

impl<Req, Res, E, F> RetryPolicy<Req, Res, E> for RetryIf<F>
where
    F: Fn(&Attempt<'_, Req, Res, E>) -> bool + Send + Sync,
{
    fn decide(&self, attempt: &Attempt<'_, Req, Res, E>) -> Decision<Req> {
        match ((self.0)(attempt), attempt.result()) {
            (false, _) => Verdict::Pass.into(),
            (true, Ok(_)) => Retry::because("the response was not accepted").into(),
            (true, Err(_)) => Retry::because("the attempt failed").into(),
        }
    }

    fn name(&self) -> &'static str {
        "retry_if"
    }
}

impl<Req, Res, E, F> RetryPolicy<Req, Res, E> for Decide<F>
where
    F: Fn(&Attempt<'_, Req, Res, E>) -> Verdict<Req> + Send + Sync,
{
    fn decide(&self, attempt: &Attempt<'_, Req, Res, E>) -> Decision<Req> {
        (self.0)(attempt).into()
    }

    fn name(&self) -> &'static str {
        "decide"
    }
}

impl<Req, Res, E, F, Fut> RetryPolicy<Req, Res, E> for DecideAsync<F>
where
    F: Fn(&Attempt<'_, Req, Res, E>) -> Fut + Send + Sync,
    Fut: Future<Output = Verdict<Req>> + Send + 'static,
{
    fn decide(&self, attempt: &Attempt<'_, Req, Res, E>) -> Decision<Req> {
        Decision::Later(Box::pin((self.0)(attempt)))
    }

    fn name(&self) -> &'static str {
        "decide_async"
    }
}
