use std::{fmt, sync::Arc};

use futures::FutureExt;
use serde::de::DeserializeOwned;

use super::ModelAttempt;
use crate::{
    base::text,
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest},
    wire::{EditError, FinishReason, Reply},
};

/// The most that feedback repeats of an answer, and of the reason.
const MAX_ANSWER: usize = 16 << 10;
pub(super) const MAX_REASON: usize = 2 << 10;

type Check = dyn Fn(&ModelAttempt<'_>) -> Decision<ModelRequest> + Send + Sync;

/// A policy that judges the whole answer, and asks again if it rejects it.
///
/// It switches the call to [`Delivery::Complete`](crate::Delivery::Complete), unless a delivery
/// was chosen. It asks again twice, unless [`times`](crate::PolicyExt::times) says otherwise. Only
/// [`retry_if_reply`] has no limit of its own, as any closure.
#[derive(Clone)]
pub struct Judge {
    check: Arc<Check>,
    name: &'static str,
    feedback: bool,
    limit: Option<u32>,
    /// It holds the answer back until it is whole, which a default policy does not.
    pub(super) requires_reply: bool,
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
    let flaw = move |attempt: &ModelAttempt<'_>| {
        attempt.reply().is_some_and(&predicate).then(|| "the answer was not accepted".into())
    };
    Judge { limit: None, ..Judge::new("retry_if_reply", flaw) }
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
    Judge::new("validate", move |attempt| Some(check(attempt.reply()?).err()?.to_string()))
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
    let check = move |attempt: &ModelAttempt<'_>| match attempt.reply() {
        Some(reply) => {
            let flaw = check(reply.clone()).map(|result| Some(result.err()?.to_string()));
            Decision::Later(flaw.map(verdict).boxed())
        }
        None => Verdict::Pass.into(),
    };
    Judge { check: Arc::new(check), ..Judge::new("validate_async", |_| None) }
}

fn verdict(flaw: Option<String>) -> Verdict<ModelRequest> {
    flaw.map_or(Verdict::Pass, |why| Retry::because(why).into())
}

impl Judge {
    /// `flaw` says why an answer is rejected, if it is.
    pub(super) fn new(
        name: &'static str,
        flaw: impl Fn(&ModelAttempt<'_>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let check = Arc::new(move |attempt: &ModelAttempt<'_>| verdict(flaw(attempt)).into());
        Self { check, name, feedback: false, limit: Some(2), requires_reply: true }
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

impl RetryPolicy<ModelRequest, Candidate, ModelError> for Judge {
    fn prepare(&self, request: &mut ModelRequest) {
        if self.requires_reply {
            request.require_reply();
        }
    }

    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let decision = (self.check)(attempt);
        if !self.feedback || matches!(decision, Decision::Now(Verdict::Pass)) {
            return decision;
        }
        let answer = attempt.reply().map(transcript).unwrap_or_default();
        decision.map_retry(move |retry| {
            let feedback = format!(
                "That answer was rejected: {}\nAnswer again in full, with this put right.",
                text::truncate(retry.reason(), MAX_REASON),
            );
            retry.edit(move |next| warn(next.set_feedback(&answer, &next.redact(&feedback))))
        })
    }

    fn max_retries(&self) -> Option<u32> {
        self.limit
    }

    fn name(&self) -> &'static str {
        self.name
    }
}

pub(super) fn warn(feedback: Result<(), EditError>) {
    if let Err(error) = feedback {
        tracing::warn!(%error, "asking again without feedback");
    }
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

debug_as!(Judge, name = name, feedback = feedback);

/// Rejects an answer whose text is not a `T` in JSON, by the rule of [`Reply::parse`].
///
/// It lets pass what is not meant as the final text: tool calls, a refusal, a filtered answer and
/// a queued job.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// #[derive(serde::Deserialize)]
/// struct Invoice {
///     total: f64,
/// }
///
/// let provider = Provider::new([Turn::answer("It comes to 12.50."), Turn::answer(r#"{"total": 12.5}"#)]);
/// let layer = ModelRetryLayer::new().policy(policy::parses_as::<Invoice>().with_feedback().times(2));
///
/// let reply = layer.layer(provider).oneshot(request).await?.into_reply().await?;
/// assert_eq!(reply.parse::<Invoice>()?.total, 12.5);
/// # Ok(()) }
/// ```
pub fn parses_as<T: DeserializeOwned + 'static>() -> Judge {
    Judge::new("parses_as", |attempt| {
        // Where an inner policy raises the token limit, its retry is the one that helps.
        let is_being_mended = |reply: &Reply| {
            *reply.finish_reason() == FinishReason::TokenLimit
                && matches!(attempt.verdict(), Verdict::Retry(_))
        };
        let reply = attempt.reply().filter(|_| !attempt.request().profile().wants_nothing);
        let reply = reply.filter(|reply| is_final_text(reply) && !is_being_mended(reply));
        reply.and_then(|reply| reply.parse::<T>().err()).map(|error| reason(&error))
    })
}

fn is_final_text(reply: &Reply) -> bool {
    reply.tool_calls().is_empty()
        && reply.refusal().is_none()
        && !matches!(reply.finish_reason(), FinishReason::ContentFilter | FinishReason::Pending)
}

/// serde quotes the offending value, but reasons are logged and answers must not be.
fn reason(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let quotes_answer = ["invalid type: ", "invalid value: ", "unknown variant ", "unknown field "];
    let message = if quotes_answer.iter().any(|start| message.starts_with(start)) {
        let (found, expected) =
            message.split_at(message.rfind(", expected").unwrap_or(message.len()));
        format!("{}{expected}", found.split(['"', '`']).next().unwrap_or_default().trim_end())
    } else {
        message
    };
    format!("the answer is not the JSON that was asked for: {message}")
}
