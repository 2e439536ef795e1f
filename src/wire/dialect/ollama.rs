//! Ollama's own API: one JSON object a line.

use http::Uri;

use super::{
    draft::{Draft, Frames, ToolResult, as_text},
    jobs::{Decoded, Paths, ReadAnswer, Requests, Splice, Turns, WriteStream},
};
use crate::wire::{
    Reply,
    answer::{Answer, Fragment},
    framing::{Layout, Output},
    json::{Json, quote},
    late_error::LateError,
};

pub(super) struct Ollama;

impl Requests for Ollama {
    fn serves(&self, path: &str, body: Json<'_>) -> bool {
        // Many web apps have an `/api/chat` too, but theirs takes no model.
        (path.ends_with("/api/chat") || path.ends_with("/api/generate"))
            && body.get("model").exists()
    }

    fn streams(&self, _: &str, body: Json<'_>) -> bool {
        body.get("stream").bool() != Some(false)
    }

    fn token_limits(&self) -> Paths {
        &[&["options", "num_predict"]]
    }

    fn stop_sequences(&self) -> Paths {
        &[&["options", "stop"]]
    }

    /// With nothing to answer, a request loads or unloads the model.
    fn wants_nothing(&self, body: Json<'_>) -> bool {
        !body.get("messages").or(body.get("prompt")).is_set()
    }

    fn is_constrained(&self, body: Json<'_>) -> bool {
        body.get("format").is_set()
    }
}

impl ReadAnswer for Ollama {
    fn decode<'a>(&self, json: Json<'a>, _: bool, answer: &mut Answer) -> Decoded<'a> {
        let [message, done, response, thinking] =
            json.pick(["message", "done", "response", "thinking"]);
        if !done.exists() && !json.get("done_reason").is_set() && !message.is_object() {
            return Decoded::Unknown;
        }
        let [content, thought, calls] = message.pick(["content", "thinking", "tool_calls"]);
        answer.reasoning(thought.or(thinking));
        answer.text(content.or(response));
        for call in calls.items() {
            let [name, arguments] = call.get("function").pick(["name", "arguments"]);
            answer.tool_call(Fragment::start(call.get("id"), name, arguments));
        }
        if done.is_set() || !done.exists() && json.get("done_reason").is_set() {
            let [reason, input, output] =
                json.pick(["done_reason", "prompt_eval_count", "eval_count"]);
            if message.get("images").or(json.get("image")).is_set() {
                answer.other();
            }
            // A request to load or unload a model gets no more than this.
            answer.has_other_output |= matches!(reason.name(), b"load" | b"unload");
            answer.count(input.u64(), output.u64());
            answer.finish(reason);
            answer.end();
        }
        Decoded::Known
    }
}

impl WriteStream for Ollama {
    fn text_layout(&self, _: &Uri) -> Layout {
        Layout::Objects
    }

    fn error_event(&self, error: &LateError, out: &mut Output) {
        out.frame(format!(r#"{{"error":{}}}"#, error.message));
    }

    fn splice(&self) -> Box<dyn Splice> {
        Box::<OllamaSplice>::default()
    }
}

impl Turns for Ollama {
    fn native_turn(&self, frames: Frames<'_>, _: &Reply) -> Vec<String> {
        let mut message = Draft::default();
        message.set("role", r#""assistant""#);
        frames(&mut |json| message.merge(json.get("message"), &[]));
        vec![message.to_string()]
    }

    fn tool_result(&self, (call, result): &ToolResult<'_>) -> String {
        let [id, name, text] = [call.id(), call.name(), &as_text(result)].map(quote);
        format!(r#"{{"role":"tool","tool_call_id":{id},"tool_name":{name},"content":{text}}}"#)
    }
}

#[derive(Default)]
struct OllamaSplice {
    /// The members that name the stream.
    head: String,
    /// The members of the last line that say how it ended and what it cost.
    closing: String,
}

impl OllamaSplice {
    fn line(&self, out: &mut Output, in_message: &str, text: &str, beside: &str, done: bool) {
        let message = format!(r#"{{"role":"assistant",{in_message}"content":{}}}"#, quote(text));
        out.frame(format!(r#"{{{}"message":{message},{beside}"done":{done}}}"#, self.head));
    }
}

fn names_stream(key: &[u8]) -> bool {
    matches!(key, b"model" | b"created_at")
}

/// Only the last line has counts, so there is no usage to add up.
impl Splice for OllamaSplice {
    fn delivered(&mut self, json: Json<'_>, _: &str) {
        if self.head.is_empty() {
            self.head = json.members_source(|key, _| names_stream(key));
        }
    }

    fn text(&mut self, text: &str, out: &mut Output) {
        self.line(out, "", text, "", false);
    }

    fn carry(&mut self, json: Json<'_>, out: &mut Output) {
        let message = json.get("message");
        let rest = message
            .members_source(|key, value| !matches!(key, b"role" | b"content") && value.is_set());
        if !rest.is_empty() {
            self.line(out, &rest, "", "", false);
        }
        if json.get("done").or(json.get("done_reason")).is_set() {
            self.closing = json.members_source(|key, _| {
                !names_stream(key) && !matches!(key, b"message" | b"done")
            });
        }
    }

    fn end(&mut self, _: Option<&str>, out: &mut Output) {
        self.line(out, "", "", &self.closing, true);
    }
}
