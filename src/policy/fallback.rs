use std::sync::Arc;

use super::ModelAttempt;
use crate::{
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse, Target},
};

/// Tries other models or endpoints of the same dialect, in order, each with its own retries.
///
/// A call leaves a target when the time that it has lost there would pass
/// [`fallback_after`](crate::ModelRetryLayer::fallback_after), or its retries are spent. It leaves at
/// once if the target cannot serve it: on a quota, a context overflow, a 403 or a 404. It comes back
/// to unspent retries if the others fail, and if nothing answers, the caller gets the failure of the
/// request's own target. A policy that mends the request gets its retry first. It sees the policies
/// added after it, so add it before them.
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
/// assert_eq!(response.request().model(), Some("small"));
/// # Ok(()) }
/// ```
pub fn fallback<I>(
    targets: I,
) -> impl RetryPolicy<ModelRequest, ModelResponse, ModelError> + Clone + use<I>
where
    I: IntoIterator<Item: Into<Target>>,
{
    Fallback { targets: targets.into_iter().map(|target| Arc::new(target.into())).collect() }
}

#[derive(Clone)]
struct Fallback {
    targets: Arc<[Arc<Target>]>,
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Fallback {
    fn prepare(&self, request: &mut ModelRequest) {
        request.ask().fallbacks.extend(self.targets.iter().cloned());
    }

    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        leave(attempt, Some(attempt.policy)).map_or(Verdict::Pass, Verdict::Retry).into()
    }

    fn name(&self) -> &'static str {
        "fallback"
    }
}

/// Votes after all others, and takes a call back to a target that has retries left.
pub(crate) struct ComeBack;

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for ComeBack {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let Some(route) = attempt.route else { return Verdict::Pass.into() };
        if matches!(attempt.verdict(), Verdict::Exhausted(_))
            && attempt.decider().is_some_and(|policy| route.counts_all_targets(policy))
        {
            return Verdict::Pass.into();
        }
        match (leave(attempt, None), attempt.failure().filter(|_| !route.schedule.is_at_home())) {
            (Some(retry), _) => retry.into(),
            (None, Some(failure)) => Verdict::Exhausted(failure.to_string().into()).into(),
            (None, None) => Verdict::Pass.into(),
        }
    }

    fn name(&self) -> &'static str {
        "fallback"
    }
}

fn leave(attempt: &ModelAttempt<'_>, policy: Option<usize>) -> Option<Retry<ModelRequest>> {
    let route = attempt.route.filter(|route| route.has_fallbacks())?;
    let (wanted, why) = attempt.wanted()?;
    let (step, target) = route.leave(wanted, policy, attempt.request())?;
    let verb = if route.schedule.has_failed_at(step.to) { "going" } else { "falling" };
    Some(Retry::because(format!("{verb} back to {target}: {why}")).taking(step))
}
