//! The providers' formats, a module each.

mod anthropic;
mod chat;
mod converse;
mod draft;
mod gemini;
mod name;
mod offer;
mod ollama;
mod responses;

use http::{HeaderMap, Uri};

use self::draft::Frames;
pub(super) use self::draft::{ToolResult, list};
pub use self::name::Dialect;
pub(crate) use self::{offer::Offer, responses::job::Job};
use super::{
    Reply, Role,
    answer::Answer,
    framing::Layout,
    json::{Index, Json, patch::Patch, quote},
    late_error::LateError,
    splice::{Output, Splice},
};

impl Dialect {
    pub(super) const ALL: [Self; 6] =
        [Self::Chat, Self::Responses, Self::Anthropic, Self::Gemini, Self::Ollama, Self::Converse];

    /// The tools that a request's body offers.
    pub(crate) fn offer(self, body: &[u8]) -> Offer {
        self.wire().offer(Index::default().parse(body).unwrap_or_default())
    }

    /// OpenTelemetry's name for the provider whose format this is.
    pub(crate) fn provider(self) -> &'static str {
        self.wire().provider()
    }

    #[inline]
    pub(super) fn wire(self) -> &'static dyn Wire {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
            Self::Anthropic => &anthropic::Anthropic,
            Self::Gemini => &gemini::Gemini,
            Self::Ollama => &ollama::Ollama,
            Self::Converse => &converse::Converse,
        }
    }
}

/// What a dialect made of one JSON frame.
pub(super) enum Decoded<'a> {
    Known,
    /// In the dialect, but with no answer in it, so it may carry an error in an envelope of its own.
    Hollow,
    Unknown,
    /// A provider's error, for the classifier.
    Error(Json<'a>),
}

/// Paths to places in a request.
pub(super) type Paths = &'static [&'static [&'static str]];

/// All that differs between dialects. The defaults are the commonest case.
pub(super) trait Wire: Sync {
    /// Whether a `POST` of `body` to `path` is in this dialect.
    fn serves(&self, path: &str, body: Json<'_>) -> bool;

    fn streams(&self, _path: &str, body: Json<'_>) -> bool {
        body.get("stream").bool() == Some(true)
    }

    /// The framing of the response to a request at `path`, if it is not text.
    fn layout(&self, _path: &str) -> Layout {
        Layout::Unknown
    }

    /// The key of the conversation.
    fn turns_key(&self) -> &'static str {
        "messages"
    }

    /// One turn of the conversation, as JSON.
    fn turn(&self, role: Role, text: &str) -> String {
        format!(r#"{{"role":"{}","content":{}}}"#, role.name(), quote(text))
    }

    /// One more part for an assistant turn whose content is an array.
    fn text_part(&self, text: &str) -> String {
        format!(r#"{{"type":"text","text":{}}}"#, quote(text))
    }

    /// Where the output token limit may stand: the strongest first, the most widely read last.
    fn token_limits(&self) -> Paths;

    /// Where the limit goes in a request to `uri` that has none.
    fn usual_token_limit(&self, _uri: &Uri) -> &'static [&'static str] {
        self.token_limits().last().copied().unwrap_or_default()
    }

    /// Whether the request asks for no answer, as one that only warms a cache does.
    fn wants_nothing(&self, _body: Json<'_>) -> bool {
        false
    }

    /// The path at `endpoint` for a request to `from`, if this dialect has a rule of its own.
    fn path_at(
        &self,
        _endpoint: &Uri,
        _from: &Uri,
        _model: &str,
        _stream: bool,
    ) -> Result<Option<String>, &'static str> {
        Ok(None)
    }

    /// Changes a body and its headers to the form that `uri` takes.
    fn fit_to(&self, _uri: &Uri, _body: &mut Patch, _headers: &mut HeaderMap) {}

    /// Where the number of choices may stand.
    fn choice_counts(&self) -> Paths {
        &[]
    }

    /// Where stop sequences may stand.
    fn stop_sequences(&self) -> Paths {
        &[]
    }

    /// Whether the request forces the answer into a schema or grammar.
    fn is_constrained(&self, body: Json<'_>) -> bool;

    /// Reports one frame into `answer`. It is `bare` if the body is not events or an array.
    fn decode<'a>(&self, json: Json<'a>, bare: bool, answer: &mut Answer) -> Decoded<'a>;

    /// Whether something marks the end of a stream, after the finish reason.
    fn has_end_marker(&self) -> bool {
        true
    }

    /// Whether that marker is `[DONE]`.
    fn ends_with_done(&self) -> bool {
        false
    }

    /// The layout of a stream from `uri`, if that is text.
    fn text_layout(&self, _uri: &Uri) -> Layout {
        Layout::Events
    }

    /// Writes server-sent filler for the client that sent `request`. A comment has no blank line
    /// after it, which some clients take for an event.
    fn filler(&self, _request: &HeaderMap, out: &mut Output) {
        out.verbatim(": keep-alive\n");
    }

    /// Writes an error event that this dialect's clients raise and classify.
    fn error_event(&self, error: &LateError, out: &mut Output) {
        out.frame(format!(r#"{{"error":{{{}}}}}"#, error.members()));
    }

    fn splice(&self) -> Box<dyn Splice>;

    fn provider(&self) -> &'static str {
        "openai"
    }

    /// The response's id and its model, in one of its first frames.
    fn identity<'a>(&self, json: Json<'a>) -> [Json<'a>; 2] {
        json.pick(["id", "model"])
    }

    /// The entries that a whole answer adds to the conversation, as JSON.
    fn native_turn(&self, frames: Frames<'_>, reply: &Reply) -> Vec<String>;

    /// The entries that carry the results of tool calls, as JSON.
    fn tool_results(&self, results: &[ToolResult<'_>]) -> Vec<String>;

    fn offer(&self, body: Json<'_>) -> Offer {
        Offer::read(body)
    }

    /// Where a budget for thinking may stand, which must be under the token limit.
    fn thinking_budgets(&self) -> Paths {
        &[]
    }
}
