use super::ModelAttempt;
use crate::{
    hook::{Closure, PolicyExt, Retry, RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest},
    route::aim,
    wire::repair::Permitted,
};

/// How many more requests one target gets. A refusal is not billed, so each follows at once.
const MOST_TRIES: u32 = 5;

/// Mends a conversation that a target refuses for another provider's habits, and sends it again.
///
/// After a refusal it tries a few repairs in turn, starting with the one for the turn that the
/// refusal points at. It may drop or pad reasoning, rename a call's id or the token limit, and
/// leave out a field of a turn that cannot be content. It never drops text, a tool call, a
/// result or a summary. If nothing helps, the caller gets the first refusal. Other targets get the
/// conversation unchanged.
///
/// [`ModelRetryLayer`](crate::ModelRetryLayer) has it on by itself for a call that has a fallback,
/// or that [`fit_context`](super::fit_context) has shortened. The setting
/// [`repair`](crate::ModelRetryLayer::repair) turns that on for all calls, or off.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let refusal = Turn::error(400, "unsupported_parameter", "Use 'max_completion_tokens' instead.");
/// let provider = Provider::new([refusal, Turn::answer("Hello")]);
///
/// ModelRetryLayer::new().policy(policy::repair()).layer(provider.clone()).oneshot(request).await?;
/// assert!(str::from_utf8(provider.requests()[1].body())?.contains("max_completion_tokens"));
/// # Ok(()) }
/// ```
pub fn repair() -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    repair_with(Some(true), false)
}

/// Unless `conversation` is set, it acts only where a move or a shortening may have caused the refusal.
pub(crate) fn repair_with(
    conversation: Option<bool>,
    media: bool,
) -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    Closure("repair", move |attempt: &ModelAttempt<'_>| {
        let Some(refusal) = attempt.failure().and_then(|error| error.0.failure.refusal.as_ref())
        else {
            return Verdict::Pass;
        };
        let mut request = attempt.request().clone();
        let may_be_ours = request.memory().was_shortened || request.has_fallbacks;
        let conversation = conversation.unwrap_or(may_be_ours || media);
        let feedback = request.body().len().saturating_sub(request.without_feedback().len())
            + request.memory().notes;
        let permitted =
            Permitted { conversation, media, is_first: attempt.retries() == 0, feedback };
        let may_try = (conversation || media) && attempt.retries() < MOST_TRIES;
        match may_try.then(|| aim::repair(&mut request, refusal, permitted)) {
            Some(Some(done)) => {
                let reason = format!("the conversation was refused, so {done}");
                Retry::because(reason).fresh().edit(move |next| *next = request).into()
            }
            _ => Verdict::Pass,
        }
    })
    .times(MOST_TRIES)
}
