use super::ModelAttempt;
use crate::{
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse},
    route::Route,
    wire::repair::Permitted,
};

/// Mends a conversation that a target refuses for another provider's habits, and sends it again.
///
/// After a refusal it tries a few repairs in turn, starting with the one for the turn that the
/// refusal points at. It may drop or pad reasoning, rename a call's id or the token limit, and
/// leave out a field of a turn that the target does not know. It never drops text, a tool call, a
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
/// let response = ModelRetryLayer::new().policy(policy::repair()).layer(provider).oneshot(request).await?;
/// assert!(str::from_utf8(response.request().body())?.contains("max_completion_tokens"));
/// # Ok(()) }
/// ```
pub fn repair() -> impl RetryPolicy<ModelRequest, ModelResponse, ModelError> + Clone {
    Repair { conversation: Some(true), media: false }
}

#[derive(Clone)]
pub(crate) struct Repair {
    /// If this is not set, it acts only where a move or a shortening may have caused the refusal.
    pub(crate) conversation: Option<bool>,
    pub(crate) media: bool,
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for Repair {
    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        let Some(refusal) = attempt.failure().and_then(|error| error.0.failure.refusal.as_ref())
        else {
            return Verdict::Pass.into();
        };
        let mut request = attempt.request().clone();
        let may_be_ours =
            request.memory().was_shortened || attempt.route.is_some_and(Route::has_fallbacks);
        let conversation = self.conversation.unwrap_or(may_be_ours || self.media);
        let permitted = Permitted { conversation, media: self.media };
        match (conversation || self.media).then(|| request.repair(refusal, permitted)).flatten() {
            Some(done) => {
                let reason = format!("the conversation was refused, so {done}");
                Retry::because(reason).fresh().edit(move |next| *next = request).into()
            }
            None => Verdict::Pass.into(),
        }
    }

    fn name(&self) -> &'static str {
        "repair"
    }
}
