use std::{fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};

use super::ModelAttempt;
use crate::{
    base::text,
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
    wire::Reply,
};

/// The most that feedback repeats of an answer, and of the reason.
const MAX_ANSWER: usize = 16 << 10;
pub(super) const MAX_REASON: usize = 2 << 10;

/// Why an answer is rejected, if it is.
pub(super) enum Finding {
    Now(Option<String>),
    Later(BoxFuture<'static, Option<String>>),
}

/// A policy that judges the whole answer, and asks again if it rejects it.
///
/// It switches the call to [`Delivery::Complete`](crate::Delivery::Complete), unless a delivery
/// was chosen. **It has no limit unless [`times`](crate::PolicyExt::times) gives it one**, and
/// every retry is billed.
#[derive(Clone)]
pub struct Judge {
    check: Arc<dyn Fn(&ModelAttempt<'_>) -> Finding + Send + Sync>,
    name: &'static str,
    feedback: bool,
    /// A default policy: it has a limit, and switches nothing.
    pub(super) default_limit: Option<u32>,
}

/// Rejects an answer for which `predicate` holds.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::answer("No."), Turn::answer("A longer answer.")]);
/// let too_short = policy::retry_if_reply(|reply| reply.text().len() < 10);
///
/// let model = ModelRetryLayer::new().policy(too_short.times(2)).layer(provider);
/// assert_eq!(model.oneshot(request).await?.into_reply().await?.text(), "A longer answer.");
/// # Ok(()) }
/// ```
pub fn retry_if_reply(predicate: impl Fn(&Reply) -> bool + Send + Sync + 'static) -> Judge {
    Judge::new("retry_if_reply", move |attempt| {
        Finding::Now(
            attempt
                .reply()
                .filter(|reply| predicate(reply))
                .map(|_| "the answer was not accepted".into()),
        )
    })
}

/// Rejects an answer for which `check` returns why.
///
/// The reason is logged, so keep the answer's own text out of it if that is private.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::answer("Lyon"), Turn::answer("Paris")]);
/// let capital = policy::validate(|reply| match reply.text() {
///     "Paris" => Ok(()),
///     _ => Err("that is not the capital"),
/// });
///
/// let model = ModelRetryLayer::new().policy(capital.with_feedback().times(2)).layer(provider);
/// let response = model.oneshot(request).await?;
/// assert!(str::from_utf8(response.request().body())?.contains("that is not the capital"));
/// # Ok(()) }
/// ```
pub fn validate<E: fmt::Display>(
    check: impl Fn(&Reply) -> Result<(), E> + Send + Sync + 'static,
) -> Judge {
    Judge::new("validate", move |attempt| {
        Finding::Now(attempt.reply().and_then(|reply| Some(check(reply).err()?.to_string())))
    })
}

/// As [`validate`], for a check that has to await something, such as another model.
///
/// Only the layer's `call_timeout` limits how long it may take.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// # async fn is_polite(text: &str) -> bool { text.contains("please") }
/// let provider = Provider::new([Turn::answer("Go away"), Turn::answer("This way, please")]);
/// let polite = policy::validate_async(|reply| async move {
///     if is_polite(reply.text()).await { Ok(()) } else { Err("be polite") }
/// });
///
/// let model = ModelRetryLayer::new().policy(polite.times(2)).layer(provider);
/// assert_eq!(model.oneshot(request).await?.history().attempts(), 2);
/// # Ok(()) }
/// ```
pub fn validate_async<F, Fut, E>(check: F) -> Judge
where
    F: Fn(Reply) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), E>> + Send + 'static,
    E: fmt::Display,
{
    Judge::new("validate_async", move |attempt| match attempt.reply() {
        Some(reply) => Finding::Later(
            check(reply.clone()).map(|result| Some(result.err()?.to_string())).boxed(),
        ),
        None => Finding::Now(None),
    })
}

impl Judge {
    pub(super) fn new(
        name: &'static str,
        check: impl Fn(&ModelAttempt<'_>) -> Finding + Send + Sync + 'static,
    ) -> Self {
        Self { check: Arc::new(check), name, feedback: false, default_limit: None }
    }

    /// Shows the model its rejected answer and the reason when it is asked again.
    ///
    /// Later feedback replaces earlier feedback. At most 16 KiB of the answer and 2 KiB of the
    /// reason are sent. Tool calls are described in text, so that none is left without a result.
    pub fn with_feedback(mut self) -> Self {
        self.feedback = true;
        self
    }
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Judge {
    fn prepare(&self, request: &mut ModelRequest) {
        if self.default_limit.is_none() {
            request.require_reply();
        }
    }

    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let answer = || self.feedback.then(|| attempt.reply().map(transcript).unwrap_or_default());
        match (self.check)(attempt) {
            Finding::Now(None) => Verdict::Pass.into(),
            Finding::Now(Some(reason)) => reject(reason, answer()).into(),
            Finding::Later(reason) => {
                let answer = answer();
                Decision::Later(
                    reason
                        .map(|reason| reason.map_or(Verdict::Pass, |r| reject(r, answer)))
                        .boxed(),
                )
            }
        }
    }

    fn max_retries(&self) -> Option<u32> {
        self.default_limit
    }

    fn name(&self) -> &'static str {
        self.name
    }
}

fn reject(reason: String, answer: Option<String>) -> Verdict<ModelRequest> {
    let Some(answer) = answer else { return Retry::because(reason).into() };
    let feedback = format!(
        "That answer was rejected: {}\nAnswer again in full, with this put right.",
        text::truncate(&reason, MAX_REASON),
    );
    let edit = move |request: &mut ModelRequest| {
        if let Err(error) = request.set_feedback(&answer, &request.redact(&feedback)) {
            tracing::warn!(%error, "asking again without feedback");
        }
    };
    Retry::because(reason).edit(edit).into()
}

fn transcript(reply: &Reply) -> String {
    let mut answer = reply.refusal().unwrap_or(reply.text()).to_owned();
    for call in reply.tool_calls() {
        answer += &format!("\n(I called the tool {} with: {})", call.name(), call.arguments());
    }
    match text::truncate(&answer, MAX_ANSWER) {
        kept if kept.len() < answer.len() => format!("{kept}…"),
        _ => answer,
    }
}

impl fmt::Debug for Judge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Judge")
            .field("name", &self.name)
            .field("feedback", &self.feedback)
            .finish_non_exhaustive()
    }
}
