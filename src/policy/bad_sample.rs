use super::{Judge, ModelAttempt, judge::Finding};
use crate::wire::{ErrorKind, FinishReason};

/// Asks again, up to twice, for an answer that is empty, is only reasoning, or has a malformed
/// tool call. It is one of the defaults.
///
/// Unlike other judges it leaves the delivery alone, and lets an answer stand that was delivered
/// live. It also lets pass an answer cut by its token limit, and an empty one where
/// [that can be right](crate::ModelRequest::allows_empty_reply).
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([
///     Turn::answer("").tool_call("weather", "{city: Paris"),
///     Turn::answer("").tool_call("weather", r#"{"city":"Paris"}"#),
/// ]);
/// let layer = ModelRetryLayer::new().delivery(Delivery::Complete).policy(policy::bad_sample().with_feedback());
///
/// let reply = layer.layer(provider).oneshot(request).await?.into_reply().await?;
/// assert!(reply.tool_calls()[0].is_well_formed());
/// # Ok(()) }
/// ```
pub fn bad_sample() -> Judge {
    let mut judge = Judge::new("bad_sample", |attempt| Finding::Now(flaw(attempt)));
    judge.default_limit = Some(2);
    judge
}

fn flaw(attempt: &ModelAttempt<'_>) -> Option<String> {
    if let Some(failure) = attempt.failure() {
        let worth_retrying =
            failure.kind() == ErrorKind::BadSample && failure.should_retry() != Some(false);
        return worth_retrying.then(|| failure.to_string());
    }
    let reply = attempt.response().filter(|response| !response.is_live())?.reply()?;
    let request = attempt.request().profile();
    let reason = reply.finish_reason();
    let is_unknown = matches!(reason, FinishReason::Other(_));
    if request.wants_nothing
        || !is_unknown && !matches!(reason, FinishReason::Stop | FinishReason::ToolCalls)
    {
        None
    } else if reply.tool_calls().iter().any(|call| !call.is_well_formed()) {
        Some("a tool call has no name, or arguments that are not JSON".into())
    } else if !reply.is_empty() {
        None
    } else if !reply.reasoning().trim().is_empty() && !request.may_stop_early {
        Some("the answer has only reasoning".into())
    } else {
        (is_unknown || !request.may_be_empty).then(|| "the answer is empty".into())
    }
}
