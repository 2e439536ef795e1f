use serde::de::DeserializeOwned;

use super::{Dialect, Event, FinishReason, ToolCall};
use crate::base::{history::History, text, usage::Usage};

/// A whole answer, the same in every [`Dialect`](crate::Dialect), streamed or not.
///
/// Where a request asks for several choices, this is the first. The others are in the raw body.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    text: String,
    reasoning: String,
    refusal: String,
    tool_calls: Vec<ToolCall>,
    usage: Option<Usage>,
    finish: FinishReason,
    pub(crate) facts: Facts,
    pub(crate) history: History,
    /// Bytes held, roughly.
    size: usize,
}

/// What is known of a whole answer beyond its events.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// There was output that has no event, such as an image or a server-side tool's work.
    pub(crate) has_other_output: bool,
    pub(crate) identity: Identity,
    pub(crate) turn: Option<(Dialect, String)>,
}

impl Reply {
    /// The answer's text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The model's reasoning, as far as the provider shows it.
    pub fn reasoning(&self) -> &str {
        &self.reasoning
    }

    /// The text with which the model declined, if it did.
    pub fn refusal(&self) -> Option<&str> {
        Some(self.refusal.as_str()).filter(|refusal| !refusal.is_empty())
    }

    /// The calls to the caller's tools.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.tool_calls
    }

    /// The tokens used, if the provider reported them.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// Why the model stopped.
    pub fn finish_reason(&self) -> &FinishReason {
        &self.finish
    }

    /// The provider's id for the response. After a resume, that of the last continuation.
    pub fn id(&self) -> Option<&str> {
        self.facts.identity.id()
    }

    /// The model that answered, as the response names it, or else as it was asked for.
    pub fn model(&self) -> Option<&str> {
        self.facts.identity.model()
    }

    /// The provider's own form of the answer: a JSON array of what it adds to the conversation.
    ///
    /// It is there if the request had [`keep_turn`](crate::ModelRequest::keep_turn).
    pub fn turn(&self) -> Option<&str> {
        self.facts.turn.as_ref().map(|(_, turn)| turn.as_str())
    }

    /// The attempts that it took, and what all of them cost.
    /// [`into_reply`](crate::ModelResponse::into_reply) fills it in.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// Whether there is nothing here but whitespace and reasoning.
    pub fn is_empty(&self) -> bool {
        self.text.trim().is_empty()
            && self.refusal.is_empty()
            && self.tool_calls.is_empty()
            && !self.facts.has_other_output
    }

    /// Parses the text as JSON. A Markdown fence around the whole of it is tolerated.
    ///
    /// # Errors
    ///
    /// If the text is not a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(unfenced(&self.text).unwrap_or(&self.text))
    }

    /// The events that [`push`](Self::push) would make this reply of.
    pub(crate) fn into_events(self) -> Vec<Event> {
        let mut events = vec![
            Event::Reasoning(self.reasoning),
            Event::Text(self.text),
            Event::Refusal(self.refusal),
        ];
        events.extend(self.tool_calls.into_iter().map(Event::ToolCall));
        events.extend(self.usage.map(Event::Usage));
        events.push(Event::Finish(self.finish));
        events
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Adds an event, for a caller that shows events as they come and wants the reply too.
    ///
    /// Start from `Reply::default()`. Fragments of tool calls are joined, and a restart clears all.
    /// The reply is whole once [`Event::Finish`] has been added.
    pub fn push(&mut self, event: &Event) {
        let (whole, more) = match event {
            Event::Text(text) => (&mut self.text, text),
            Event::Reasoning(text) => (&mut self.reasoning, text),
            Event::Refusal(text) => (&mut self.refusal, text),
            Event::ToolCall(fragment) => return self.push_tool_call(fragment),
            Event::Usage(usage) => return self.usage = Some(*usage),
            Event::Finish(reason) => return self.finish = reason.clone(),
            Event::Restart { .. } => return *self = Self::default(),
        };
        whole.push_str(more);
        self.size += more.len();
    }

    fn push_tool_call(&mut self, fragment: &ToolCall) {
        self.size += fragment.id.len() + fragment.name.len() + fragment.arguments.len();
        self.size += fragment.namespace().map_or(0, str::len);
        let Some(call) = self.tool_calls.get_mut(fragment.index) else {
            self.size += size_of::<ToolCall>();
            return self.tool_calls.push(ToolCall { replaces: false, ..fragment.clone() });
        };
        if fragment.replaces {
            call.arguments.clear();
        }
        call.arguments.push_str(&fragment.arguments);
        call.namespace = call.namespace.take().or_else(|| fragment.namespace.clone());
        for (known, given) in [(&mut call.id, &fragment.id), (&mut call.name, &fragment.name)] {
            if known.is_empty() {
                known.clone_from(given);
            }
        }
    }
}

/// An answer that is this text. [`push`](Reply::push) adds anything else.
impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self { size: text.len(), text, ..Self::default() }
    }
}

impl From<&str> for Reply {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

fn unfenced(text: &str) -> Option<&str> {
    let fence = ["```", "~~~"].into_iter().find(|fence| text.trim().starts_with(fence))?;
    let inside = text.trim().strip_suffix(fence)?.trim_matches(fence.chars().next()?).trim();
    let tagged = |tag: &&str| inside.get(..tag.len()).is_some_and(|t| t.eq_ignore_ascii_case(tag));
    let tag = ["jsonc\n", "json5\n", "javascript", "json"].into_iter().find(tagged);
    Some(&inside[tag.map_or(0, str::len)..])
}

/// A response's id and model, fit for a log. They share one allocation.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity {
    both: String,
    id_length: usize,
}

impl Identity {
    pub(crate) fn id(&self) -> Option<&str> {
        Some(&self.both[..self.id_length]).filter(|id| !id.is_empty())
    }

    pub(crate) fn model(&self) -> Option<&str> {
        Some(&self.both[self.id_length..]).filter(|model| !model.is_empty())
    }

    /// Keeps the first id and the last model that are not empty.
    pub(crate) fn note(&mut self, id: &str, model: &str) {
        let id = text::printable_or_same(id);
        let model = text::printable_or_same(model);
        let id = self.id().unwrap_or(&id);
        let model = if model.is_empty() { self.model().unwrap_or_default() } else { &model };
        *self = Self { id_length: id.len(), both: [id, model].concat() };
    }
}
