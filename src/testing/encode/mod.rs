//! Writes answers in each dialect. It shares no code with the readers that it is used to test.

mod anthropic;
mod chat;
mod converse;
mod gemini;
mod interactions;
mod ollama;
mod responses;

use bytes::Bytes;
use serde_json::{Value, json};

use super::turn::Answer;
use crate::wire::Dialect;

/// A body, divided at the places where a script may pause or break it.
#[derive(Default)]
pub(super) struct Encoded {
    pub(super) content_type: Option<&'static str>,
    pub(super) preamble: Bytes,
    pub(super) pieces: Vec<Bytes>,
    /// What follows the last piece. Events are written here, until they become the preamble or a piece.
    pub(super) rest: Vec<u8>,
}

impl Encoded {
    fn data(&mut self, value: Value) -> &mut Self {
        self.rest.extend(format!("data: {value}\n\n").bytes());
        self
    }

    fn event(&mut self, name: &str, mut value: Value) -> &mut Self {
        value["type"] = name.into();
        self.rest.extend(format!("event: {name}\n").bytes());
        self.data(value)
    }

    fn line(&mut self, value: Value) -> &mut Self {
        self.rest.extend(format!("{value}\n").bytes());
        self
    }

    fn end_preamble(&mut self) {
        self.preamble = std::mem::take(&mut self.rest).into();
    }

    fn end_piece(&mut self) {
        self.pieces.push(std::mem::take(&mut self.rest).into());
    }
}

type WritePlain = fn(&Answer, usize) -> Value;
type WriteStream = fn(&Answer, usize, &mut Encoded);

/// `number` makes the ids, so that those of two attempts differ.
pub(super) fn body(dialect: Dialect, answer: &Answer, number: usize, is_a_stream: bool) -> Encoded {
    const EVENTS: &str = "text/event-stream";
    let (plain, stream, stream_type): (WritePlain, WriteStream, _) = match dialect {
        Dialect::Chat => (chat::plain, chat::stream, EVENTS),
        Dialect::Responses => (responses::plain, responses::stream, EVENTS),
        Dialect::Anthropic => (anthropic::plain, anthropic::stream, EVENTS),
        Dialect::Gemini => (gemini::plain, gemini::stream, EVENTS),
        Dialect::Ollama => (ollama::plain, ollama::stream, "application/x-ndjson"),
        Dialect::Interactions => (interactions::plain, interactions::stream, EVENTS),
        Dialect::Converse => {
            (converse::plain, converse::stream, "application/vnd.amazon.eventstream")
        }
    };
    let content_type = Some(if is_a_stream { stream_type } else { "application/json" });
    let mut out = Encoded { content_type, ..Encoded::default() };
    if is_a_stream {
        stream(answer, number, &mut out);
    } else {
        // A plain body is two pieces, its halves.
        let mut body = Bytes::from(plain(answer, number).to_string());
        out.pieces = vec![body.split_to(body.len() / 2), body];
    }
    out
}

pub(super) fn keep_alive(dialect: Dialect) -> Bytes {
    Bytes::from_static(match dialect {
        Dialect::Chat => b": keep-alive\n\n",
        Dialect::Responses => b"event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n",
        Dialect::Anthropic => b"event: ping\ndata: {\"type\":\"ping\"}\n\n",
        Dialect::Gemini | Dialect::Ollama | Dialect::Interactions => b"\n",
        // Converse has no keep-alive of its own.
        Dialect::Converse => {
            let mut out = Encoded::default();
            out.message("event", "contentBlockDelta", json!({"delta": {}}));
            return out.rest.into();
        }
    })
}

pub(super) fn overload(dialect: Dialect, stream: bool) -> Bytes {
    let mut out = Encoded::default();
    let message = "The server is overloaded.";
    let error = json!({"code": "server_is_overloaded", "message": message});
    match dialect {
        Dialect::Ollama => out.line(json!({"error": "server busy, please try again"})),
        Dialect::Gemini => {
            out.line(json!({"error": {"code": 503, "status": "UNAVAILABLE", "message": message}}))
        }
        _ if !stream => out.line(json!({"error": error})),
        Dialect::Converse => {
            out.message("exception", "serviceUnavailableException", json!({"message": message}))
        }
        Dialect::Interactions => interactions::event(&mut out, "error", json!({"error": error})),
        Dialect::Chat => out.data(json!({"error": error})),
        Dialect::Responses => {
            out.event("response.failed", json!({"response": {"status": "failed", "error": error}}))
        }
        Dialect::Anthropic => {
            out.event("error", json!({"error": {"type": "overloaded_error", "message": message}}))
        }
    };
    out.rest.into()
}

/// Each word with the whitespace before it.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let start = text.len() - text.trim_start().len();
        let word;
        (word, text) = text.split_at(
            text[start..].find(char::is_whitespace).map_or(text.len(), |end| start + end),
        );
        Some(word).filter(|word| !word.is_empty())
    })
}

fn halves(text: &str) -> [&str; 2] {
    let first = crate::base::text::truncate(text, text.len() / 2);
    [first, &text[first.len()..]]
}

/// For the dialects that send arguments as JSON. Malformed ones stay a string.
fn as_json(arguments: &str) -> Value {
    serde_json::from_str(arguments).unwrap_or_else(|_| arguments.into())
}

/// A part of an answer, for the dialects that open and close each one.
#[derive(Clone, Copy)]
enum Block<'a> {
    Reasoning(&'a str),
    Text(&'a str),
    Call { index: usize, name: &'a str, arguments: &'a str },
}

impl<'a> Block<'a> {
    /// The pieces in which it streams.
    fn pieces(self) -> Vec<&'a str> {
        match self {
            Self::Reasoning(text) | Self::Text(text) => words(text).collect(),
            Self::Call { arguments, .. } => halves(arguments).into(),
        }
    }
}

impl Answer {
    fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        let said = [Block::Reasoning(&self.reasoning), Block::Text(&self.text)];
        let calls = self.tool_calls.iter().enumerate();
        let calls = calls.map(|(index, (name, arguments))| Block::Call { index, name, arguments });
        said.into_iter().filter(|block| !block.pieces().is_empty()).chain(calls)
    }

    fn finish<'a>(&self, stop: &'a str, tools: &'a str, limit: &'a str) -> &'a str {
        match (self.at_token_limit, self.tool_calls.is_empty()) {
            (true, _) => limit,
            (false, true) => stop,
            (false, false) => tools,
        }
    }
}
