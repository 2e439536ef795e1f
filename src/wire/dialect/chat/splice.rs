use crate::wire::{
    dialect::splice::Splice,
    framing::Output,
    json::{Json, quote},
};

#[derive(Default)]
pub(super) struct ChatSplice {
    /// The id, model and similar members, from the stream's first real chunk.
    head: String,
    finish: Option<String>,
    /// Usage came in a chunk of its own. A caller that did not ask for that may not expect it.
    usage_alone: bool,
}

impl ChatSplice {
    fn chunk(&self, out: &mut Output, delta: &str, finish: &str, tail: &str) {
        let choice = format!(r#"{{"index":0,"delta":{{{delta}}},"finish_reason":{finish}}}"#);
        out.frame(format!(r#"{{{}"choices":[{choice}]{tail}}}"#, self.head));
    }
}

impl Splice for ChatSplice {
    fn usage<'a>(&self, json: Json<'a>) -> Json<'a> {
        json.get("usage").or(json.at(&["x_groq", "usage"]))
    }

    fn delivered(&mut self, json: Json<'_>, _: &str) {
        if self.head.is_empty() && json.get("choices").is_set() {
            self.head = json.members_source(|key, _| {
                matches!(key, b"id" | b"object" | b"created" | b"model" | b"system_fingerprint")
            });
        }
    }

    fn text(&mut self, text: &str, out: &mut Output) {
        self.chunk(out, &format!(r#""content":{}"#, quote(text)), "null", "");
    }

    fn carry(&mut self, json: Json<'_>, out: &mut Output) {
        let choice = json.get("choices").first();
        let rest = choice.get("delta").members_source(|key, value| {
            (key.starts_with(b"reasoning")
                || matches!(key, b"tool_calls" | b"function_call")
                || matches!(key, b"audio" | b"images" | b"executed_tools" | b"extra_content"))
                && value.is_set()
        });
        if let Some(rest) = rest.strip_suffix(',') {
            self.chunk(out, rest, "null", "");
        }
        let finish = choice.get("finish_reason");
        // A repeated finish that only says "stop" must not hide the first.
        if finish.is_set() && (self.finish.is_none() || finish.name() != b"stop") {
            let native = choice.members_source(|key, _| key == b"native_finish_reason");
            self.finish =
                Some(format!("{},{native}", finish.source()).trim_end_matches(',').into());
        }
        if self.usage(json).is_set() {
            self.usage_alone = !choice.exists();
        }
    }

    fn end(&mut self, usage: Option<&str>, out: &mut Output) {
        let finish = self.finish.as_deref().unwrap_or("null");
        let usage = usage.map(|usage| format!(r#","usage":{usage}"#)).unwrap_or_default();
        self.chunk(out, "", finish, if self.usage_alone { "" } else { &usage });
        if self.usage_alone {
            out.frame(format!(r#"{{{}"choices":[]{usage}}}"#, self.head));
        }
        out.frame("[DONE]");
    }
}
