use crate::wire::{
    dialect::splice::Splice,
    framing::Output,
    json::{Json, quote},
};

#[derive(Default)]
pub(super) struct OllamaSplice {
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

impl Splice for OllamaSplice {
    /// Only the last line has counts, so there is nothing to add up.
    fn usage<'a>(&self, _: Json<'a>) -> Json<'a> {
        Json::default()
    }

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
