use crate::base::usage::Usage;

/// A piece of an answer, the same in every [`Dialect`](crate::Dialect).
///
/// Where a request asks for several choices, events carry the first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// More of the answer's text.
    Text(String),
    /// More of the model's reasoning.
    Reasoning(String),
    /// More of the text with which the model declines.
    Refusal(String),
    /// A fragment of a tool call. Run none before [`Finish`](Self::Finish).
    ToolCall(ToolCall),
    /// The tokens used. Sent once, just before `Finish`, if the provider reported any.
    Usage(Usage),
    /// The answer is whole and accepted. Always the last event.
    Finish(FinishReason),
    /// Everything so far is void, and a new attempt follows from its start. Only in
    /// [`Delivery::Restart`](crate::Delivery::Restart).
    #[non_exhaustive]
    Restart {
        /// The number of the attempt that follows.
        next_attempt: u32,
        /// Why the earlier one was given up.
        reason: String,
    },
}

impl Event {
    /// Adds `next` to this event if it is only more of the same, and says whether it did.
    pub(crate) fn extend(&mut self, next: &Self) -> bool {
        match (self, next) {
            (Self::Text(text), Self::Text(more))
            | (Self::Reasoning(text), Self::Reasoning(more))
            | (Self::Refusal(text), Self::Refusal(more)) => text.push_str(more),
            (Self::ToolCall(call), Self::ToolCall(more))
                if call.index == more.index
                    && !(call.replaces || more.replaces)
                    && (more.id.is_empty() || more.id == call.id)
                    && (more.name.is_empty() || more.name == call.name) =>
            {
                call.arguments.push_str(&more.arguments);
            }
            _ => return false,
        }
        true
    }
}

/// A call to one of the caller's tools: whole in a [`Reply`](crate::Reply), a fragment in an
/// [`Event`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolCall {
    pub(super) index: usize,
    pub(super) id: String,
    pub(super) name: String,
    /// Its namespace or toolset. Few have one, and this keeps an [`Event`] small.
    #[expect(clippy::box_collection)]
    pub(super) namespace: Option<Box<String>>,
    pub(super) arguments: String,
    /// The tool takes any text, not JSON.
    pub(super) free_form: bool,
    /// A fragment with the provider's final form of the arguments, which differs from the pieces.
    pub(super) replaces: bool,
}

impl ToolCall {
    /// A call or a fragment of one, for a service that does not speak HTTP. `index` is the call's
    /// place among the answer's calls, from 0.
    pub fn new(index: usize, id: &str, name: &str, arguments: &str) -> Self {
        Self {
            index,
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
            ..Self::default()
        }
    }

    /// The call's place among the answer's calls, from 0. Its fragments share it.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The provider's id for the call. Empty if it has none, and in most later fragments.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name. Empty in most later fragments.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The group of tools that the name belongs to, if any: a Responses `namespace`, or Anthropic's
    /// `toolset_name`.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().map(String::as_str)
    }

    /// The arguments as text, normally JSON. In a fragment, the next piece of that text.
    ///
    /// A provider may end with a form that differs from its pieces. Only
    /// [`Reply::push`](crate::Reply::push) puts that in their place.
    pub fn arguments(&self) -> &str {
        if self.replaces { "" } else { &self.arguments }
    }

    /// Whether a whole call has a name, and arguments that are JSON where the tool takes JSON.
    /// Empty arguments are valid.
    pub fn is_well_formed(&self) -> bool {
        let is_json = || serde_json::from_str::<serde::de::IgnoredAny>(&self.arguments).is_ok();
        !self.name.is_empty() && (self.free_form || self.arguments.trim().is_empty() || is_json())
    }
}

/// Why the model stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// It was done, or reached a stop sequence.
    #[default]
    Stop,
    /// It wants its tool calls run.
    ToolCalls,
    /// It reached the request's token limit.
    TokenLimit,
    /// It filled the context window, so a higher token limit would not help.
    ContextFull,
    /// It reached a limit on time or spending that the API documents.
    OtherLimit,
    /// A filter or a refusal ended it.
    ContentFilter,
    /// The work goes on elsewhere: a background job is queued, or the turn is paused until you ask
    /// for more.
    Pending,
    /// A reason with no variant here, as the provider wrote it. A later release may give it one.
    Other(String),
}

/// Who speaks a turn of the conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// The caller.
    User,
    /// The model.
    Assistant,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}
