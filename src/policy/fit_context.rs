use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};

use super::ModelAttempt;
use crate::{
    base::BoxError,
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest},
    wire::{ErrorKind, classify::Overflow},
};

/// An output limit under this leaves no room for an answer.
const SHORTEST_ANSWER: u64 = 256;
/// The share of a request that is kept where the provider gives no figures.
const BLIND_SHARE: f64 = 0.7;

type Shorten =
    dyn Fn(ModelRequest, f64) -> BoxFuture<'static, Result<ModelRequest, BoxError>> + Send + Sync;

/// Makes a request fit that overflowed the model's context, up to eight times in a call.
///
/// It lowers the output limit if the provider's figures show that this is enough. Otherwise it drops
/// the oldest turns. The system prompt, the first and last user turns, the latest instruction and
/// the latest exchange stay, as do summaries and changes to the tools. A tool call goes only with its
/// result. Claude's later thinking goes too, unless it is on a budget, since it is bound to what came
/// before. It does not wait, never sends the same request again, and comes before a
/// [`fallback`](super::fallback).
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let mut request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// # for role in [Role::Assistant, Role::User].repeat(3) { request.append_message(role, "Words")?; }
/// let provider = Provider::new([Turn::error(400, "context_length_exceeded", "Too long."), Turn::answer("Hi")]);
/// let response = ModelRetryLayer::new().policy(policy::fit_context()).layer(provider).oneshot(request).await?;
///
/// let dropped = response.request().extensions().get::<policy::DroppedTurns>();
/// assert!(dropped.is_some_and(|dropped| dropped.as_json()[0].contains("Words")));
/// # Ok(()) }
/// ```
pub fn fit_context() -> FitContext {
    FitContext { shorten: None }
}

/// The policy that [`fit_context`] makes.
#[derive(Clone)]
pub struct FitContext {
    shorten: Option<Arc<Shorten>>,
}

/// What [`fit_context`] left out. It is among the extensions of the response's request.
#[derive(Clone, Default)]
pub struct DroppedTurns(Vec<String>);

impl DroppedTurns {
    /// Each turn as it stood in the request.
    pub fn as_json(&self) -> &[String] {
        &self.0
    }
}

impl FitContext {
    /// Shortens with this closure, which may summarise, in place of dropping turns.
    ///
    /// It gets the request and the share of its size to aim for, between 0 and 1. If it fails, or
    /// its request is no shorter, the overflow stands. Only `call_timeout` limits its time.
    pub fn shorten_with<F, Fut>(self, shorten: F) -> Self
    where
        F: Fn(ModelRequest, f64) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<ModelRequest, BoxError>> + Send + 'static,
    {
        Self { shorten: Some(Arc::new(move |request, share| shorten(request, share).boxed())) }
    }
}

impl RetryPolicy<ModelRequest, Candidate, ModelError> for FitContext {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let failure = attempt.failure().filter(|error| error.kind() == ErrorKind::ContextOverflow);
        let Some(failure) = failure else { return Verdict::Pass.into() };
        if attempt.max_retries().is_some_and(|max| attempt.retries() >= max) {
            return Verdict::Exhausted("the request still overflows".into()).into();
        }
        let mut request = attempt.request().clone();
        if let Err(signed) = request.check_unsigned() {
            return Verdict::Exhausted(signed.to_string().into()).into();
        }
        let figures = Overflow::read(failure.message(), request.token_limit());
        if let Some(limit) = lower_limit(figures, request.token_limit())
            && request.lower_token_limit(limit).is_ok()
        {
            let reason = format!("the context is full, so the token limit is now {limit}");
            return send(request, reason).into();
        }
        let size = request.body().len();
        let share = share_to_keep(figures, request.token_limit());
        let Some(shorten) = &self.shorten else {
            return drop_turns(request, (size as f64 * (1.0 - share)) as usize).into();
        };
        let shortened = shorten(request.clone(), share).map(move |shorter| match shorter {
            Ok(mut shorter) if shorter.body().len() < size => {
                shorter.memory_mut().was_shortened = true;
                send(shorter, "the context is full, so the conversation was shortened".into())
            }
            Ok(_) => Verdict::Exhausted("the closure did not shorten the request".into()),
            Err(error) => {
                Verdict::Exhausted(request.redact(&format!("shortening failed: {error}")).into())
            }
        });
        Decision::Later(shortened.boxed())
    }

    fn max_retries(&self) -> Option<u32> {
        Some(8)
    }

    fn name(&self) -> &'static str {
        "fit_context"
    }
}

fn lower_limit(figures: Overflow, limit: Option<u64>) -> Option<u64> {
    let window = figures.window?;
    let limit = limit.filter(|_| figures.names_limit)?;
    let room = match figures.prompt {
        // Some figures are estimates.
        Some(prompt) => window.checked_sub(prompt)? * 99 / 100,
        None => limit.min(window) / 2,
    };
    (SHORTEST_ANSWER..limit).contains(&room).then_some(room)
}

fn share_to_keep(figures: Overflow, limit: Option<u64>) -> f64 {
    let Some((window, prompt)) = figures.window.zip(figures.prompt) else { return BLIND_SHARE };
    let room = window - limit.unwrap_or(u64::MAX).min(window / 4);
    // Bytes are only a rough measure of tokens.
    0.9 * (room as f64 / prompt.max(1) as f64).min(1.0)
}

fn drop_turns(mut request: ModelRequest, bytes: usize) -> Verdict<ModelRequest> {
    let Some(turns) = request.drop_turns(bytes) else {
        return Verdict::Exhausted("the context is full, and no turn can be dropped".into());
    };
    let reason = format!("the context is full, so the {} oldest turns were dropped", turns.len());
    request.memory_mut().was_shortened = true;
    request.extensions_mut().get_or_insert_default::<DroppedTurns>().0.extend(turns);
    send(request, reason)
}

fn send(request: ModelRequest, reason: String) -> Verdict<ModelRequest> {
    Retry::because(reason).fresh().edit(move |next| *next = request).into()
}

debug_as!(FitContext);

// Leaves the turns out, since they are the prompt.
debug_as!(DroppedTurns);
