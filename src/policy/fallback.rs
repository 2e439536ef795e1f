use std::sync::{Arc, Mutex};

use super::ModelAttempt;
use crate::{
    base::lock,
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse, Target, request::Move},
    route::{Cause, Route},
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
    /// The place in `route` of the target to go to, and a retry that says so.
    fn propose(
        &self,
        route: &Route,
        attempt: &ModelAttempt<'_>,
    ) -> Option<(usize, Retry<ModelRequest>)> {
        let why = reason_to_move(attempt)?;
        let cause = Cause::after(attempt.failure());
        let (to, target) = route.next(&self.targets, cause, attempt.request())?;
        Some((to, Retry::because(format!("falling back to {target}: {why}")).fresh()))
    }

    /// A stack built by hand has no route, so the policy keeps one, and moves the request itself.
    fn move_alone(&self, attempt: &ModelAttempt<'_>) -> Option<Retry<ModelRequest>> {
        let route = attempt.with_state(|kept: &mut Option<Arc<Mutex<Route>>>| {
            let route = kept.get_or_insert_with(|| {
                let mut route = Route::default();
                route.add(&self.targets, 0);
                route.start(attempt.request());
                Arc::new(Mutex::new(route))
            });
            route.clone()
        });
        lock(&route).follow_move(attempt.request());
        let (to, retry) = self.propose(&lock(&route), attempt)?;
        let cause = Cause::after(attempt.failure());
        Some(retry.edit(move |request| _ = lock(&route).move_to(to, cause, request, &mut vec![])))
    }
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Fallback {
    fn prepare(&self, request: &mut ModelRequest) {
        let named = &mut request.needs_mut().fallbacks;
        named.retain(|other| !self.targets.iter().any(|own| Arc::ptr_eq(own, other)));
        named.extend(self.targets.iter().cloned());
    }

    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let retry = match attempt.lent::<Route>().filter(|route| route.has(&self.targets)) {
            Some(route) => self.propose(route, attempt).map(|(to, retry)| {
                retry.edit(move |request| {
                    request.proposed_move = u32::try_from(to).ok().map(Move::To)
                })
            }),
            None => self.move_alone(attempt),
        };
        retry.map_or(Verdict::Pass, Verdict::Retry).into()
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
        Verdict::Retry(retry) if retry.has_edit() => None,
        _ => attempt.failure().filter(hopeless).map(ModelError::to_string),
    }
}
