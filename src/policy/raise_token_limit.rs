use super::{
    ModelAttempt,
    attempt::{BOUNDED_OTHERWISE, Prepared},
};
use crate::{
    hook::{PolicyExt, Retry, RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest, request::Plan},
    wire::FinishReason,
};

/// Retries an answer that its token limit cut, with twice the limit, up to `cap`.
///
/// The request is never sent again unchanged: an answer that is still cut at the cap is rejected.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::answer("Once upon").at_token_limit(), Turn::answer("The end.")]);
/// let layer = ModelRetryLayer::new().policy(policy::raise_token_limit(4096));
///
/// assert_eq!(request.token_limit(), Some(64));
/// let response = layer.layer(provider).oneshot(request).await?;
/// assert_eq!(response.request().token_limit(), Some(128));
/// # Ok(()) }
/// ```
pub fn raise_token_limit(
    cap: u64,
) -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    let prepare = |plan: &mut Plan| plan.needs_reply = true;
    Prepared("raise_token_limit", prepare, move |attempt: &ModelAttempt<'_>| raise(attempt, cap))
        .times(BOUNDED_OTHERWISE)
}

fn raise(attempt: &ModelAttempt<'_>, cap: u64) -> Verdict<ModelRequest> {
    let mut request = attempt.request().clone();
    let cut = attempt.reply().filter(|reply| *reply.finish_reason() == FinishReason::TokenLimit);
    // A limit of zero warms a cache, and asks for no answer.
    let Some(reply) = cut.filter(|_| request.token_limit() != Some(0)) else {
        return Verdict::Pass;
    };
    // Without a limit in the request, the server's own shows in the usage.
    let limit = request.token_limit().or(reply.usage().map(|usage| usage.output)).unwrap_or(0);
    let raised = if limit == 0 { cap } else { limit.saturating_mul(2).min(cap) };
    if raised <= limit {
        return Verdict::Exhausted(
            "the answer was cut by a token limit that cannot be raised".into(),
        );
    } else if let Err(error) = request.set_token_limit(raised) {
        return Verdict::Exhausted(
            format!("the answer was cut by its token limit: {error}").into(),
        );
    }
    let reason = format!("the answer was cut by its token limit, which is now {raised}");
    Retry::because(reason).edit(move |next| *next = request).into()
}
