//! The policies that a model layer has by default, and their variants for long outages.

use std::time::Duration;

use super::{Judge, ModelAttempt, attempt::BOUNDED_OTHERWISE};
use crate::{
    hook::{Backoff, Closure, PolicyExt, Retry, RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest},
    wire::{ErrorKind, FinishReason},
};

/// Retries a failure that [is transient](ModelError::is_transient), up to 5 times.
///
/// A request that says that it is its client's own retry gets one, and a failure that a model layer
/// below has retried gets none.
///
/// It is one of the defaults. It has no wait of its own: that comes from
/// [`failure_backoff`] and [`server_wait`].
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::status(503), Turn::reset(), Turn::answer("Hello")]);
/// let layer = ModelRetryLayer::new().without_defaults().policy(policy::transient().times(2));
///
/// let reply = layer.layer(provider).oneshot(request).await?.into_reply().await?;
/// assert_eq!(reply.text(), "Hello");
/// # Ok(()) }
/// ```
pub fn transient() -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    let decide = |attempt: &ModelAttempt<'_>| match attempt.failure() {
        Some(failure) if !failure.is_transient() => Verdict::Pass,
        Some(failure) if failure.0.was_retried_below => {
            Verdict::Exhausted(format!("a layer below has given up: {failure}").into())
        }
        Some(failure) if attempt.retries() > 0 && attempt.request().earlier_tries() > 0 => {
            Verdict::Exhausted(failure.to_string().into())
        }
        Some(failure) => Retry::because(failure.to_string()).into(),
        None => Verdict::Pass,
    };
    Closure("transient", decide).times(5)
}

/// Makes the wait that a server names a floor under any retry. It is one of the defaults.
///
/// On a 429 that names none, it takes the reset time of the bucket that is empty, if that is short.
///
/// It adds up to a fifth at random, so that callers who were told the same do not all come back
/// together. That never takes a wait past what the layer's limits allow.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::status(429).header("retry-after", "30"), Turn::answer("Hi")]);
/// let layer = ModelRetryLayer::new()
///     .without_defaults()
///     .retry_if(|a| a.failure().is_some())
///     .policy(policy::server_wait());
///
/// let start = tokio::time::Instant::now();
/// layer.layer(provider).oneshot(request).await?;
/// assert!((30..=36).contains(&start.elapsed().as_secs()));
/// # Ok(()) }
/// ```
pub fn server_wait() -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    Closure("server_wait", |attempt: &ModelAttempt<'_>| {
        let Some(wait) = attempt.server_wait() else { return Verdict::Pass };
        let room = (wait / 5).min(attempt.longest_wait().saturating_sub(wait));
        let jitter = Duration::from_secs_f64(room.as_secs_f64() * fastrand::f64()).min(room);
        Verdict::NotBefore(wait.saturating_add(jitter))
    })
}

/// Makes `backoff` a floor under any retry of a failure. It is one of the defaults.
///
/// A bad or rejected answer is asked for again at once, since the provider is in good health. A
/// rate limit that names no wait starts two doublings further on, so that the default retries
/// outlast a window of a minute.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::status(500), Turn::answer("Hello")]);
/// let layer = ModelRetryLayer::new()
///     .without_defaults()
///     .policy(policy::transient())
///     .policy(policy::failure_backoff(Backoff::constant(Duration::from_secs(7))));
///
/// let start = tokio::time::Instant::now();
/// layer.layer(provider).oneshot(request).await?;
/// assert_eq!(start.elapsed().as_secs(), 7);
/// # Ok(()) }
/// ```
pub fn failure_backoff(
    backoff: Backoff,
) -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    Closure("failure_backoff", move |attempt: &ModelAttempt<'_>| {
        let head_start = match attempt.failure().map(ModelError::kind) {
            None | Some(ErrorKind::BadSample | ErrorKind::Repetition) => return Verdict::Pass,
            Some(ErrorKind::RateLimit) if attempt.server_wait().is_none() => 2,
            Some(_) => 0,
        };
        Verdict::NotBefore(backoff.delay(attempt.floors().saturating_add(head_start)))
    })
}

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
    let mut judge = Judge::new("bad_sample", flaw);
    judge.requires_reply = false;
    judge
}

fn flaw(attempt: &ModelAttempt<'_>) -> Option<String> {
    if let Some(failure) = attempt.failure() {
        let worth_retrying = failure.kind() == ErrorKind::BadSample
            && failure.should_retry() != Some(false)
            && !failure.0.was_retried_below;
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

// Not among the defaults: these two wait for longer.

/// For unattended work: retries transient failures for as long as `limit`, however many that takes.
///
/// Waits double from 1 s to a minute. To accept a longer one that the server names, raise the layer's
/// `max_wait` too.
///
/// With fallbacks, use the setting [`patience`](crate::ModelRetryLayer::patience). It is a last
/// resort, and only for failures that cost nothing.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let outage = std::iter::repeat_n(Turn::status(529), 15);
/// let provider = Provider::new(outage.chain([Turn::answer("Back")]));
/// let layer = ModelRetryLayer::new().policy(policy::patient(Duration::from_secs(30 * 60)));
///
/// let reply = layer.layer(provider).oneshot(request).await?.into_reply().await?;
/// assert_eq!(reply.text(), "Back");
/// # Ok(()) }
/// ```
pub fn patient(limit: Duration) -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    let backoff = Backoff::exponential(Duration::from_secs(1)).with_jitter();
    Closure("patient", move |attempt: &ModelAttempt<'_>| {
        let Some(failure) = attempt.failure().filter(|failure| failure.is_transient()) else {
            return Verdict::Pass;
        };
        let wait = backoff.delay(attempt.retries()).max(attempt.wait());
        if attempt.elapsed().saturating_add(wait) > limit {
            return Verdict::Exhausted(failure.to_string().into());
        }
        Retry::because(failure.to_string()).after(wait).into()
    })
    .times(BOUNDED_OTHERWISE)
}

/// Retries a rate limit, and nothing else, with long waits: 6 attempts, 4 s apart and doubling,
/// up to 240 s.
///
/// With more attempts, raise the layer's `max_wait` as well.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::status(429), Turn::status(429), Turn::answer("Hello")]);
/// let layer = ModelRetryLayer::new().policy(policy::throttled());
///
/// let response = layer.layer(provider).oneshot(request).await?;
/// let waits = response.history().records().filter_map(|record| record.wait());
/// assert_eq!(waits.map(|wait| wait.as_secs()).collect::<Vec<_>>(), [4, 8]);
/// # Ok(()) }
/// ```
pub fn throttled() -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    let decide = |attempt: &ModelAttempt<'_>| match attempt.failure() {
        Some(failure) if failure.kind() == ErrorKind::RateLimit && failure.is_transient() => {
            Retry::because(failure.to_string()).into()
        }
        _ => Verdict::Pass,
    };
    let backoff = Backoff::exponential(Duration::from_secs(4)).up_to(Duration::from_secs(240));
    Closure("throttled", decide).with_backoff(backoff).times(5)
}
