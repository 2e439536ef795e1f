use super::ModelRequest;
use crate::wire::{Dialect, EditError, Role, edit};

/// When a streamed answer reaches the caller, and what happens if it fails after that.
///
/// Unless one is chosen, it is `FirstOutput`, or `Complete` where a policy judges the answer. A
/// request that does not stream is always `Complete`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// Nothing until the first text, reasoning or tool output, and then live. A later failure is an
    /// error.
    FirstOutput,
    /// Nothing until the whole answer has been accepted, so every failure can be retried unseen.
    Complete,
    /// Live events. A later failure is retried, and shows as an
    /// [`Event::Restart`](crate::Event::Restart).
    ///
    /// Bytes cannot say that, so a response that is read as bytes behaves as `FirstOutput`.
    Restart,
    /// Live text, and tool calls once the answer has ended properly. After a later failure the
    /// model is asked to go on, and its continuation is spliced into the same stream.
    ///
    /// The result is a continuation, not what the model would have written uncut, and the prompt
    /// is billed again.
    Resume,
}

/// How [`Delivery::Resume`] asks the model to go on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Continuation {
    /// The text so far as an assistant turn, then a user turn that asks for the rest. Every
    /// provider accepts this.
    #[default]
    UserTurn,
    /// The text so far as the last turn. The join is smoother, but current Claude and Gemini models
    /// refuse it.
    Prefill,
    /// `Prefill`, with the two flags that vLLM needs for it.
    VllmPrefill,
}

const GO_ON: &str = "Your message was cut off by a network error. Continue it from exactly where it \
    stopped, even in the middle of a word. Do not repeat any of it, and do not mention the cut.";

impl Continuation {
    /// `request`, changed to ask for what follows `delivered`.
    pub(crate) fn request(
        self,
        request: &ModelRequest,
        delivered: &str,
    ) -> Result<ModelRequest, EditError> {
        let mut request = request.clone();
        if delivered.trim().is_empty() {
            return Ok(request);
        }
        if self == Self::UserTurn {
            request.append_message(Role::Assistant, delivered)?;
            request.append_message(Role::User, GO_ON)?;
        } else {
            // Anthropic rejects trailing whitespace, and elsewhere it derails the tokeniser.
            request.append_message(Role::Assistant, delivered.trim_end())?;
        }
        if self == Self::VllmPrefill && request.dialect() == Some(Dialect::Chat) {
            request.set_body(edit::continue_final_message(request.body())?);
        }
        Ok(request)
    }
}
