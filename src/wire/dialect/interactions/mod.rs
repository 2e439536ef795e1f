//! Google's Interactions.

mod answer;
mod turn;

use http::HeaderMap;

use super::jobs::{Background, EditRequest, Paths, ReadRequest, WriteStream};
use crate::wire::{
    Role,
    framing::Output,
    json::{Json, quote},
    late_error::LateError,
};

pub(super) struct Interactions;

impl ReadRequest for Interactions {
    fn serves(&self, path: &str, body: Json<'_>) -> bool {
        // Many other APIs have that path.
        path.ends_with("/interactions") && body.get("model").or(body.get("agent")).exists()
    }

    fn turns_key(&self) -> &'static str {
        "input"
    }

    fn token_limits(&self) -> Paths {
        &[&["generation_config", "max_output_tokens"]]
    }

    fn stop_sequences(&self) -> Paths {
        &[&["generation_config", "stop_sequences"]]
    }

    fn is_constrained(&self, body: Json<'_>) -> bool {
        body.get("response_format").is_set()
    }

    fn background(&self) -> Background {
        Background::NotRejoined
    }

    fn provider(&self) -> &'static str {
        "gcp.gen_ai"
    }
}

impl EditRequest for Interactions {
    fn turn(&self, role: Role, text: &str) -> String {
        let kind = if role == Role::Assistant { "model_output" } else { "user_input" };
        format!(r#"{{"type":"{kind}","content":[{}]}}"#, self.text_part(text))
    }

    /// The input may be a text, one piece of content, or a list of such pieces.
    fn as_turns(&self, input: Json<'_>) -> Option<String> {
        let is_content = |piece: Json<'_>| {
            matches!(
                piece.get("type").name(),
                b"text" | b"image" | b"audio" | b"video" | b"document"
            )
        };
        let said = |content: &str| format!(r#"{{"type":"user_input","content":{content}}}"#);
        match input.source() {
            _ if input.is_string() => Some(self.turn(Role::User, &input.text())),
            piece if is_content(input) => Some(said(&format!("[{piece}]"))),
            pieces if is_content(input.first()) => Some(said(&pieces)),
            step => input.is_object().then(|| step.into()),
        }
    }
}

impl WriteStream for Interactions {
    fn filler(&self, _: &HeaderMap, out: &mut Output) {
        out.verbatim("\n");
    }

    fn error_event(&self, error: &LateError, out: &mut Output) {
        let code = quote(&error.code);
        let message = &error.message;
        out.named(
            "error",
            format!(r#"{{"event_type":"error","error":{{"code":{code},"message":{message}}}}}"#),
        );
    }
}
