//! Policies that cast no vote. They tell the call something before it begins, so their place in
//! the chain does not matter.

use std::sync::Arc;

use super::{ModelAttempt, attempt::Prepared};
use crate::{
    hook::{RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest, Target, request::Plan},
};

/// Tries other models or endpoints of the same dialect, in order, each with its own retries.
///
/// A call leaves a target when the time that it has lost there would pass
/// [`fallback_after`](crate::ModelRetryLayer::fallback_after), or its retries are spent. It leaves at
/// once if the target cannot serve it: on a quota, a context overflow, a 403 or a 404. It comes back
/// to unspent retries if the others fail, and if nothing answers, the caller gets the failure of the
/// request's own target. A policy that mends the request gets its retry first.
///
/// It only names targets, so its place among the policies does not matter. The policies go on seeing
/// the caller's own request, and a target's address and key are applied as each attempt is sent.
///
/// [`Health`](crate::Health) and hedging choose among the same targets, by the same rules:
///
/// - A request that names something stored, such as a file or an earlier response, changes only its
///   model. Uploads, batches, jobs, `GET` and `DELETE` never move.
/// - When an endpoint is failing, the other keys there are passed over.
/// - A target that does not fit the request is skipped with a warning, as is one in another dialect,
///   and another model for embeddings.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// use tower_retry_hook::policy::Target;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::error(429, "insufficient_quota", "No credit."), Turn::answer("Hello")]);
/// let elsewhere = Target::endpoint("https://other.example/v1/chat/completions")?
///     .with_model("other-model")
///     .bearer_auth("the other key")?;
/// let layer = ModelRetryLayer::new().policy(policy::fallback([Target::model("small"), elsewhere]));
///
/// let response = layer.layer(provider).oneshot(request).await?;
/// assert!(response.target_name().starts_with("small at "));
/// # Ok(()) }
/// ```
pub fn fallback<I>(
    targets: I,
) -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone + use<I>
where
    I: IntoIterator<Item: Into<Target>>,
{
    let targets: Arc<[_]> = targets.into_iter().map(|target| Arc::new(target.into())).collect();
    let name = move |plan: &mut Plan| plan.fallbacks.extend(targets.iter().cloned());
    Prepared("fallback", name, |_: &ModelAttempt<'_>| Verdict::Pass)
}

/// Ends the retries once a call's attempts have reported `limit` tokens, input and output.
///
/// It is a limit and no vote, so it holds from any place among the policies.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::answer("Not JSON").usage(400, 100)]);
/// let layer = ModelRetryLayer::new()
///     .policy(policy::stop_after_tokens(1200))
///     .policy(policy::parses_as::<Vec<u32>>().times(9));
///
/// let response = layer.layer(provider).oneshot(request).await?;
/// assert_eq!(response.history().usage().total_tokens(), 1500);
/// assert_eq!(response.history().stop_reason(), Some(StopReason::Vetoed));
/// # Ok(()) }
/// ```
pub fn stop_after_tokens(
    limit: u64,
) -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    let set =
        move |plan: &mut Plan| plan.max_tokens = Some(limit.min(plan.max_tokens.unwrap_or(limit)));
    Prepared("stop_after_tokens", set, |_: &ModelAttempt<'_>| Verdict::Pass)
}
