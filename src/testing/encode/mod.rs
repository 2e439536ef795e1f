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

#[derive(Default)]
pub(super) struct Encoded {
    pub(super) preamble: Bytes,
    pub(super) pieces: Vec<Bytes>,
    pub(super) ending: Bytes,
}

/// Gathers events into the preamble, the pieces and the ending.
#[derive(Default)]
struct Writer {
    encoded: Encoded,
    pending: Vec<u8>,
}

impl Writer {
    fn data(&mut self, value: Value) -> &mut Self {
        self.pending.extend(format!("data: {value}\n\n").bytes());
        self
    }

    fn event(&mut self, name: &str, mut value: Value) -> &mut Self {
        value["type"] = name.into();
        self.pending.extend(format!("event: {name}\n").bytes());
        self.data(value)
    }

    fn line(&mut self, value: Value) -> &mut Self {
        self.pending.extend(format!("{value}\n").bytes());
        self
    }

    fn end_preamble(&mut self) {
        self.encoded.preamble = std::mem::take(&mut self.pending).into();
    }

    fn end_piece(&mut self) {
        self.encoded.pieces.push(std::mem::take(&mut self.pending).into());
    }
}

/// `number` makes the ids, so that those of two attempts differ.
pub(super) fn stream(dialect: Dialect, answer: &Answer, number: usize) -> Encoded {
    let mut out = Writer::default();
    match dialect {
        Dialect::Chat => chat::stream(answer, number, &mut out),
        Dialect::Responses => responses::stream(answer, number, &mut out),
        Dialect::Anthropic => anthropic::stream(answer, number, &mut out),
        Dialect::Gemini => gemini::stream(answer, number, &mut out),
        Dialect::Ollama => ollama::stream(answer, &mut out),
        Dialect::Interactions => interactions::stream(answer, number, &mut out),
        Dialect::Converse => converse::stream(answer, number, &mut out),
    }
    Encoded { ending: out.pending.into(), ..out.encoded }
}

/// A plain body is two pieces, its halves.
pub(super) fn plain(dialect: Dialect, answer: &Answer, number: usize) -> Encoded {
    let value = match dialect {
        Dialect::Chat => chat::plain(answer, number),
        Dialect::Responses => responses::plain(answer, number),
        Dialect::Anthropic => anthropic::plain(answer, number),
        Dialect::Gemini => gemini::plain(answer, number),
        Dialect::Ollama => ollama::plain(answer),
        Dialect::Interactions => interactions::plain(answer, number),
        Dialect::Converse => converse::plain(answer, number),
    };
    let mut body = Bytes::from(value.to_string());
    Encoded { pieces: vec![body.split_to(body.len() / 2), body], ..Encoded::default() }
}

pub(super) fn stream_type(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Ollama => "application/x-ndjson",
        Dialect::Converse => "application/vnd.amazon.eventstream",
        _ => "text/event-stream",
    }
}

pub(super) fn keep_alive(dialect: Dialect) -> Bytes {
    Bytes::from_static(match dialect {
        Dialect::Chat => b": keep-alive\n\n",
        Dialect::Responses => b"event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n",
        Dialect::Anthropic => b"event: ping\ndata: {\"type\":\"ping\"}\n\n",
        Dialect::Gemini | Dialect::Ollama | Dialect::Interactions => b"\n",
        // Converse has no keep-alive of its own.
        Dialect::Converse => {
            let mut out = Writer::default();
            let nothing = json!({"delta": {}});
            out.message("event", "contentBlockDelta", nothing);
            return out.pending.into();
        }
    })
}

pub(super) fn overload(dialect: Dialect, stream: bool) -> Bytes {
    let mut out = Writer::default();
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
    out.pending.into()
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

impl Answer {
    fn finish<'a>(&self, stop: &'a str, tools: &'a str, limit: &'a str) -> &'a str {
        match (self.at_token_limit, self.tool_calls.is_empty()) {
            (true, _) => limit,
            (false, true) => stop,
            (false, false) => tools,
        }
    }
}
