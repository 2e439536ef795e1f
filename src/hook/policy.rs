use std::sync::Arc;

use super::{Attempt, Decision};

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
    /// Votes on an outcome. Runs after every attempt, failed or successful.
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
