//! Edits for an agent's loop: the model's own turn, and its tools' results.

use std::fmt::Display;

use super::ModelRequest;
use crate::wire::{EditError, Offer, Reply, ToolCall, edit, shorten};

impl ModelRequest {
    /// Keeps the provider's own form of the answer, for [`append_reply`](Self::append_reply).
    ///
    /// The stream is not held back, but its bytes are kept, up to `max_held_bytes`.
    pub fn keep_turn(mut self) -> Self {
        self.choices.turn = true;
        self
    }

    /// Appends the assistant's turn as the provider gave it, signatures and unknown blocks included.
    ///
    /// # Errors
    ///
    /// If the reply's request did not have [`keep_turn`](Self::keep_turn) or was in another dialect,
    /// or if this one has no conversation.
    pub fn append_reply(&mut self, reply: &Reply) -> Result<(), EditError> {
        match &reply.facts.turn {
            None => Err(EditError("the reply has no turn: ask for it with `keep_turn`")),
            Some((dialect, _)) if *dialect != self.shape()? => {
                Err(EditError("the reply is in another dialect"))
            }
            Some((dialect, turn)) => {
                self.check_unsigned()?;
                // Feedback that the reply answers is now part of the conversation.
                let turn = &turn[1..turn.len() - 1];
                self.set_body(edit::append_json(self.common_body(), *dialect, turn)?);
                Ok(())
            }
        }
    }

    /// Appends the results of a reply's tool calls, all at once. An `Err` is reported to the model
    /// as the tool's error. For tools that cannot fail, name any error type:
    ///
    /// ```
    /// # use tower_retry_hook::*;
    /// # fn step(mut request: ModelRequest, reply: Reply) -> Result<(), EditError> {
    /// request.append_tool_results(reply.tool_calls().iter().map(|call| (call, Ok::<_, &str>("done"))))?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the body has no conversation in a known dialect.
    pub fn append_tool_results<'a>(
        &mut self,
        results: impl IntoIterator<Item = (&'a ToolCall, Result<impl Display, impl Display>)>,
    ) -> Result<(), EditError> {
        let dialect = self.shape()?;
        let as_text = |result: Result<_, _>| match result {
            Ok(output) => Ok(format!("{output}")),
            Err(error) => Err(self.redact(&format!("{error}"))),
        };
        let results: Vec<_> =
            results.into_iter().map(|(call, result)| (call, as_text(result))).collect();
        self.edit_body(|body| edit::append_results(body, dialect, &results))
    }

    pub(crate) fn offer(&self) -> Offer {
        self.shape().map(|dialect| dialect.offer(self.body())).unwrap_or_default()
    }

    /// Drops about `bytes` of the oldest turns, and returns them. `None` if none can go.
    pub(crate) fn drop_turns(&mut self, bytes: usize) -> Option<Vec<String>> {
        // Feedback on a rejected answer must not be mistaken for the conversation's latest
        // exchange.
        let conversation = self.inner.without_feedback.as_ref().unwrap_or(self.common_body());
        let dialect = self.shape().ok()?;
        let dropped = shorten::oldest_turns(conversation, dialect, bytes);
        let drop = |body: &[u8]| shorten::without_turns(body, dialect, &dropped);
        self.edit_body(|body| drop(body).ok_or(EditError("it has no conversation"))).ok()?;
        (!dropped.is_empty()).then(|| dropped.into_values().collect())
    }

    /// Sets the token limit, and keeps any budget for thinking under it.
    pub(crate) fn lower_token_limit(&mut self, limit: u64) -> Result<(), EditError> {
        let dialect = self.shape()?;
        self.edit_body(|body| edit::fit_thinking(body, dialect, limit))?;
        self.set_token_limit(limit)
    }
}
