/// When a streamed answer reaches the caller, and what happens if it fails after that.
///
/// Unless one is chosen, it is `FirstOutput`, or `Complete` where a policy judges the answer. A
/// request that does not stream is always `Complete`. With none chosen,
/// [`into_reply`](crate::ModelResponse::into_reply) starts over unseen after a late failure.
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
    /// is billed again. The two parts are joined only where the model has repeated its last words,
    /// or plainly goes on from them. Otherwise it is asked again, `max_resamples` times. A model
    /// that stops early, skips ahead or repeats itself later on cannot be told from one that obeys.
    ///
    /// The stream ends in [`CannotResume`](crate::ErrorKind::CannotResume) if the answer:
    ///
    /// - has several choices, follows a schema or grammar, or is a refusal;
    /// - broke off inside signed reasoning, or between the two halves of a character;
    /// - has output other than text and tool calls, such as an image or a hosted tool's work;
    /// - is in the Interactions dialect, or came from a Responses server that sends no deltas;
    /// - was stopped by the repetition guard, or ends in a repeat of more than 4,096 bytes;
    /// - is to a request that is signed, has no conversation, or belongs to one that the server keeps.
    ///
    /// The continuation has the request's whole token limit again. Its citations, annotations and log
    /// probabilities are dropped, and so is its reasoning, unless a tool call follows. The stream
    /// keeps the first response's id, which stands for the whole answer only in requests that go
    /// through the same layer.
    Resume,
}

/// How [`Delivery::Resume`] asks the model to go on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Continuation {
    /// The text so far as an assistant turn, then a user turn that asks for its last words and the
    /// rest. Every provider accepts this.
    #[default]
    UserTurn,
    /// The text so far as the last turn. The join is smoother, but current Claude and Gemini models
    /// refuse it.
    Prefill,
    /// `Prefill`, with the two flags that vLLM needs for it.
    VllmPrefill,
}
