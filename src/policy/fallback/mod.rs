mod target;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

pub use self::target::Target;
use super::ModelAttempt;
use crate::{
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
    wire::ErrorKind,
};

/// Tries other models or endpoints of the same dialect, in order, each with fresh retries.
///
/// It moves on when the retries are spent, and at once on a quota error, a context overflow, or
/// a wait above `max_wait`. It sees the policies added after it, so add it before them.
///
/// A target that does not fit the request is skipped with a warning, as is another model for
/// embeddings.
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
    Fallback { targets: targets.into_iter().map(Into::into).collect() }
}

#[derive(Clone)]
struct Fallback {
    targets: Arc<[Target]>,
}

#[derive(Default)]
struct Position {
    /// The request before the first move. Every target is relative to it.
    original: Option<ModelRequest>,
    /// Advanced by the edit, which runs only if this policy wins the vote.
    next: Arc<AtomicUsize>,
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Fallback {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let Some(why) = reason_to_move(attempt) else { return Verdict::Pass.into() };
        let (original, next) = attempt.with_state(|position: &mut Position| {
            let original = position.original.get_or_insert_with(|| attempt.request().clone());
            (original.clone(), position.next.clone())
        });
        for (place, target) in self.targets.iter().enumerate().skip(next.load(Relaxed)) {
            match target.aim(attempt.request(), &original) {
                Ok(moved) => {
                    let edit = move |request: &mut ModelRequest| {
                        *request = moved;
                        next.store(place + 1, Relaxed);
                    };
                    return Retry::because(format!("falling back to {target}: {why}"))
                        .fresh()
                        .edit(edit)
                        .into();
                }
                Err(error) => tracing::warn!(%error, "skipping a fallback"),
            }
        }
        Verdict::Pass.into()
    }

    fn name(&self) -> &'static str {
        "fallback"
    }
}

fn reason_to_move(attempt: &ModelAttempt<'_>) -> Option<String> {
    let hopeless = |failure: &&ModelError| {
        matches!(failure.kind(), ErrorKind::Quota | ErrorKind::ContextOverflow)
    };
    match attempt.verdict() {
        Verdict::Stop => None,
        Verdict::Exhausted(reason) => Some(reason.to_string()),
        Verdict::Retry(retry) if attempt.wait() > attempt.max_wait() => {
            Some(retry.reason().to_owned())
        }
        _ => attempt.failure().filter(hopeless).map(ModelError::to_string),
    }
}
