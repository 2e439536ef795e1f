//! All that differs between dialects, in a trait for each job. The defaults are the commonest case.

use std::ops::Range;

use http::{HeaderMap, Uri};

use super::{
    Offer,
    draft::{Frames, ToolResult},
};
use crate::wire::{
    Reply, Role,
    answer::Answer,
    framing::{Layout, Output},
    json::{Json, patch::Patch, quote},
    late_error::{LateError, Position},
};

pub(in crate::wire) trait Wire:
    Requests + ReadAnswer + WriteStream + Turns + Sync
{
}

impl<T: Requests + ReadAnswer + WriteStream + Turns + Sync> Wire for T {}

/// Recognises a request, says where its fields are, and how they are written.
pub(in crate::wire) trait Requests {
    /// Whether a `POST` of `body` to `path` is in this dialect.
    fn serves(&self, path: &str, body: Json<'_>) -> bool;

    /// Whether it streams by a rule of this dialect's own. In any dialect, a request streams if it
    /// has `"stream": true` or its path ends in `-stream`.
    fn streams(&self, _path: &str, _body: Json<'_>) -> bool {
        false
    }

    /// The framing of the response to a request at `path`, if it is not text.
    fn layout(&self, _path: &str) -> Layout {
        Layout::Unknown
    }

    /// Where `path` names the model, for any operation of this dialect's providers.
    fn model_in_path(&self, _path: &str) -> Option<Range<usize>> {
        None
    }

    /// The key of the conversation.
    fn turns_key(&self) -> &'static str {
        "messages"
    }

    /// Where the output token limit may stand: the strongest first, the most widely read last.
    fn token_limits(&self) -> Paths;

    /// Where the number of choices may stand.
    fn choice_counts(&self) -> Paths {
        &[]
    }

    /// Where stop sequences may stand.
    fn stop_sequences(&self) -> Paths {
        &[]
    }

    /// Whether the request asks for no answer, as one that only warms a cache does.
    fn wants_nothing(&self, _body: Json<'_>) -> bool {
        false
    }

    /// Whether the request forces the answer into a schema or grammar.
    fn is_constrained(&self, body: Json<'_>) -> bool;

    /// What becomes of a request with `background`.
    fn background(&self) -> Background {
        Background::None
    }

    /// One turn of the conversation, as JSON.
    fn turn(&self, role: Role, text: &str) -> String {
        format!(r#"{{"role":"{}","content":{}}}"#, role.name(), quote(text))
    }

    /// One more part for an assistant turn whose content is an array.
    fn text_part(&self, text: &str) -> String {
        format!(r#"{{"type":"text","text":{}}}"#, quote(text))
    }

    /// The turns that a `conversation` in a short form stands for, if it is in one.
    fn as_turns(&self, _conversation: Json<'_>) -> Option<String> {
        None
    }

    /// Where the limit goes in a request to `uri` that has none.
    fn usual_token_limit(&self, _uri: &Uri) -> &'static [&'static str] {
        self.token_limits().last().copied().unwrap_or_default()
    }

    /// Where a budget for thinking may stand, which must be under the token limit.
    fn thinking_budgets(&self) -> Paths {
        &[]
    }

    /// The path at `endpoint` for a request to `from`, if this dialect has a rule of its own.
    fn path_at(&self, _endpoint: &Uri, _from: &Uri, _model: &str, _stream: bool) -> NewPath {
        Ok(None)
    }

    /// Changes a body and its headers to the form that `uri` takes.
    fn fit_to(&self, _uri: &Uri, _body: &mut Patch, _headers: &mut HeaderMap) {}
}

/// Reads a response, a frame at a time.
pub(in crate::wire) trait ReadAnswer {
    /// Decodes one frame into `answer`. `bare` means that the body is neither events nor an array.
    fn decode<'a>(&self, json: Json<'a>, bare: bool, answer: &mut Answer) -> Decoded<'a>;

    /// The response's id and its model, in one of its first frames.
    fn identity<'a>(&self, json: Json<'a>) -> [Json<'a>; 2] {
        json.pick(["id", "model"])
    }

    /// Whether something marks the end of a stream, after the finish reason.
    fn has_end_marker(&self) -> bool {
        true
    }

    /// Whether `[DONE]` now would be that marker.
    fn ends_with_done(&self, _answer: &Answer) -> bool {
        false
    }
}

/// Adds to a stream that the caller is reading.
pub(in crate::wire) trait WriteStream {
    /// The layout of a stream from `uri`, if that is text.
    fn text_layout(&self, _uri: &Uri) -> Layout {
        Layout::Events
    }

    /// Writes server-sent filler for the client that sent `request`. A comment has no blank line
    /// after it, which some clients take for an event.
    fn filler(&self, _request: &HeaderMap, out: &mut Output) {
        out.verbatim(": keep-alive\n");
    }

    /// Takes note of whole events that the caller gets, if an event of ours must fit in after them.
    fn follow(&self, _events: &[u8], _position: &mut Position) {}

    /// Writes what follows the finish reason, if this dialect's clients need anything there.
    fn end_marker(&self, _out: &mut Output) {}

    /// Writes an error event that this dialect's clients raise and classify.
    fn error_event(&self, error: &LateError, out: &mut Output) {
        out.frame(format!(r#"{{"error":{{{}}}}}"#, error.members()));
    }

    /// With the default, an answer that is cut cannot be resumed.
    fn splice(&self) -> Box<dyn Splice> {
        Box::default()
    }
}

/// What an agent's loop needs.
pub(in crate::wire) trait Turns {
    /// The entries that a whole answer adds to the conversation, as JSON.
    fn native_turn(&self, frames: Frames<'_>, reply: &Reply) -> Vec<String>;

    /// The result of one tool call, as JSON.
    fn tool_result(&self, result: &ToolResult<'_>) -> String;

    /// The key under which one user turn holds all results. Without one, each result is an entry
    /// of the conversation.
    fn results_key(&self) -> Option<&'static str> {
        None
    }

    fn offer(&self, body: Json<'_>) -> Offer {
        Offer::read(body)
    }
}

/// What a dialect made of one JSON frame.
pub(in crate::wire) enum Decoded<'a> {
    Known,
    /// In the dialect, but with no answer in it, so it may carry an error in an envelope of its own.
    Hollow,
    Unknown,
    /// A provider's error, for the classifier.
    Error(Json<'a>),
}

/// The path of a request at another endpoint, or why it cannot go there. `None` leaves it to the rule
/// that all dialects share.
pub(in crate::wire) type NewPath = Result<Option<String>, &'static str>;

/// Paths to places in a request.
pub(in crate::wire) type Paths = &'static [&'static [&'static str]];

/// Whether a request starts a job, which runs on without its connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Background {
    #[default]
    None,
    /// It starts a job, whose stream is joined again after a break.
    Rejoined,
    /// It starts a job that only its caller can come back for.
    NotRejoined,
}

pub(in crate::wire) const OPEN_REASONING: &str =
    "it broke off inside a reasoning block, which is signed as a whole";

/// What a dialect must do to join a continuation to a broken stream.
pub(in crate::wire) trait Splice: Send + Sync {
    /// The usage object in a frame, if the attempts' counts are to be added up.
    fn usage<'a>(&self, _json: Json<'a>) -> Json<'a> {
        Json::default()
    }

    /// Takes note of a frame of the first attempt that the caller got, and of its text.
    fn delivered(&mut self, json: Json<'_>, text: &str);

    /// Why the stream cannot go on from where it stands, if it cannot.
    fn obstacle(&self) -> Option<&'static str> {
        None
    }

    /// A member that the assistant's turn needs when it is sent back: its key, and its JSON.
    fn turn_member(&self) -> Option<(&'static str, &str)> {
        None
    }

    /// Writes more text, into the open block or a new one.
    fn text(&mut self, text: &str, out: &mut Output);

    /// Writes what a continuation's frame holds apart from its preamble, text and ending, and
    /// takes note of the ending.
    fn carry(&mut self, json: Json<'_>, out: &mut Output);

    /// Closes what is open and writes the one ending.
    fn end(&mut self, usage: Option<&str>, out: &mut Output);
}

/// The splice of a dialect that cannot be resumed. It always reports an obstacle, so it is never
/// asked to write.
struct NoSplice;

impl Default for Box<dyn Splice> {
    fn default() -> Self {
        Box::new(NoSplice)
    }
}

impl Splice for NoSplice {
    fn delivered(&mut self, _: Json<'_>, _: &str) {}

    fn obstacle(&self) -> Option<&'static str> {
        Some("answers in its dialect are not resumed")
    }

    fn text(&mut self, _: &str, _: &mut Output) {}

    fn carry(&mut self, _: Json<'_>, _: &mut Output) {}

    fn end(&mut self, _: Option<&str>, _: &mut Output) {}
}
