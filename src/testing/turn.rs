use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

/// What a [`Provider`](super::Provider) does with one request.
///
/// An answer streams a piece at a time: a piece is a word of its reasoning or its text, with the
/// whitespace before it, or half of a tool call. The methods that end in `_after` count pieces.
#[derive(Clone, Debug)]
pub struct Turn {
    pub(super) content: Content,
    pub(super) answer: Answer,
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) delay: Duration,
    pub(super) pace: Duration,
    pub(super) fault: Option<(usize, Fault)>,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Answer,
    /// The answer, from where the request asks for it.
    Continuation,
    Chunks(Vec<Bytes>),
    Reset,
    Silence,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Answer {
    pub(super) reasoning: String,
    pub(super) text: String,
    pub(super) tool_calls: Vec<(String, String)>,
    pub(super) at_token_limit: bool,
    pub(super) usage: (u64, u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Cut,
    End,
    Stall,
    Overload,
    KeepAlives,
}

impl Turn {
    fn new(content: Content) -> Self {
        let answer = Answer { usage: (3, 5), ..Answer::default() };
        Self {
            content,
            answer,
            status: 200,
            headers: Vec::new(),
            delay: Duration::ZERO,
            pace: Duration::ZERO,
            fault: None,
        }
    }

    /// A healthy answer with this text. It reports 3 input and 5 output tokens.
    pub fn answer(text: impl Into<String>) -> Self {
        let mut turn = Self::new(Content::Answer);
        turn.answer.text = text.into();
        turn
    }

    /// What an obedient model would write if its whole answer were `text`, for testing
    /// [`Delivery::Resume`](crate::Delivery::Resume).
    ///
    /// It goes on after a prefill, or from the words that the last user turn quotes. Asked in any
    /// other way, it gives the whole text.
    ///
    /// ```
    /// # use tower::{Layer, ServiceExt};
    /// # use tower_retry_hook::{*, testing::{Provider, Turn}};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// let text = "The keeper climbed the stairs at dusk, and lit the lamp.";
    /// let provider = Provider::new([Turn::answer(text).cut_after(8), Turn::continues(text)]);
    /// let model = ModelRetryLayer::new().delivery(Delivery::Resume).layer(provider);
    ///
    /// let response = model.oneshot(testing::request(Dialect::Chat, true).into()).await?;
    /// assert_eq!(response.into_reply().await?.text(), text);
    /// # Ok(()) }
    /// ```
    pub fn continues(text: impl Into<String>) -> Self {
        Self { content: Content::Continuation, ..Self::answer(text) }
    }

    /// This status, with an error body that adds nothing to it.
    pub fn status(status: u16) -> Self {
        Self::raw(status, [json!({"error": {"message": "A scripted failure."}}).to_string()])
    }

    /// This status, with an error in OpenAI's envelope.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::raw(status, [json!({"error": {"code": code, "message": message}}).to_string()])
    }

    /// This status and exactly these chunks, each of which is a piece.
    pub fn raw(status: u16, chunks: impl IntoIterator<Item: Into<Bytes>>) -> Self {
        Self { status, ..Self::new(Content::Chunks(chunks.into_iter().map(Into::into).collect())) }
    }

    /// The connection drops before any response.
    pub fn reset() -> Self {
        Self::new(Content::Reset)
    }

    /// No response ever comes.
    pub fn silence() -> Self {
        Self::new(Content::Silence)
    }

    /// Adds a response header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Puts reasoning before the answer's text.
    pub fn reasoning(mut self, text: impl Into<String>) -> Self {
        self.answer.reasoning = text.into();
        self
    }

    /// Adds a tool call after the answer's text.
    pub fn tool_call(mut self, name: &str, arguments: &str) -> Self {
        self.answer.tool_calls.push((name.into(), arguments.into()));
        self
    }

    /// Ends the answer as cut by its token limit.
    pub fn at_token_limit(mut self) -> Self {
        self.answer.at_token_limit = true;
        self
    }

    /// Sets the tokens that the answer reports.
    pub fn usage(mut self, input: u64, output: u64) -> Self {
        self.answer.usage = (input, output);
        self
    }

    /// Waits this long before the response head.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Waits this long before each piece.
    pub fn pace(mut self, pace: Duration) -> Self {
        self.pace = pace;
        self
    }

    /// Drops the connection after this many pieces.
    pub fn cut_after(self, pieces: usize) -> Self {
        Self { fault: Some((pieces, Fault::Cut)), ..self }
    }

    /// Ends the body cleanly after this many pieces, without the dialect's ending.
    pub fn end_after(self, pieces: usize) -> Self {
        Self { fault: Some((pieces, Fault::End)), ..self }
    }

    /// Goes silent after this many pieces.
    pub fn stall_after(self, pieces: usize) -> Self {
        Self { fault: Some((pieces, Fault::Stall)), ..self }
    }

    /// Sends the dialect's overload error after this many pieces.
    pub fn overload_after(self, pieces: usize) -> Self {
        Self { fault: Some((pieces, Fault::Overload)), ..self }
    }

    /// Sends nothing but a keep-alive each second after this many pieces.
    pub fn keep_alives_after(self, pieces: usize) -> Self {
        Self { fault: Some((pieces, Fault::KeepAlives)), ..self }
    }
}
