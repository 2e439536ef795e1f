use std::sync::Arc;

use super::ModelAttempt;
use crate::{
    hook::{Decision, Move, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse, Target},
    route::Cause,
    wire::ErrorKind,
};

/// Tries other models or endpoints of the same dialect, in order, each with fresh retries.
///
/// It moves on when the retries are spent, and at once on a quota error, a context overflow, a
/// model that is gone or cannot serve the request, a target's own key that is refused, an overload that says not
/// to retry, or a wait that the layer's limits would not allow. A policy that mends the request
/// gets its retry first. It sees the policies added after it, so add it before them.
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

impl Fallback {
    fn propose(&self, attempt: &ModelAttempt<'_>) -> Option<Retry<ModelRequest>> {
        let why = reason_to_move(attempt)?;
        let cause = Cause::after(attempt.failure());
        let (to, target) = attempt.route?.next(&self.targets, cause, attempt.request())?;
        Some(
            Retry::because(format!("falling back to {target}: {why}")).fresh().moving(Move::To(to)),
        )
    }
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Fallback {
    fn prepare(&self, request: &mut ModelRequest) {
        request.ask().fallbacks.extend(self.targets.iter().cloned());
    }

    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        self.propose(attempt).map_or(Verdict::Pass, Verdict::Retry).into()
    }

    fn name(&self) -> &'static str {
        "fallback"
    }
}

fn reason_to_move(attempt: &ModelAttempt<'_>) -> Option<String> {
    let hopeless = |failure: &&ModelError| match failure.kind() {
        ErrorKind::Quota | ErrorKind::ContextOverflow => true,
        ErrorKind::Auth => attempt.request().has_configured_key(),
        ErrorKind::RateLimit | ErrorKind::Overload if failure.should_retry() == Some(false) => true,
        _ => failure.0.failure.needs_another_model,
    };
    match attempt.verdict() {
        Verdict::Stop => None,
        Verdict::Exhausted(reason) => Some(reason.to_string()),
        Verdict::Retry(retry) if attempt.wait() > attempt.longest_wait() => {
            Some(retry.reason().to_owned())
        }
        Verdict::Retry(retry) if retry.changes_the_request() => None,
        _ => attempt.failure().filter(hopeless).map(ModelError::to_string),
    }
}
