use crate::wire::{
    dialect::splice::Splice,
    framing::Output,
    json::{Json, quote},
};

#[derive(Default)]
pub(super) struct GeminiSplice {
    /// The members that name the stream.
    head: String,
    /// The members of the finishing candidate, without its content.
    finish: Option<String>,
    /// The verdict on a prompt that was blocked.
    feedback: String,
}

impl GeminiSplice {
    fn chunk(&self, out: &mut Output, parts: &str, in_candidate: &str, beside: &str) {
        let candidate = format!(
            r#"{{{in_candidate}"content":{{"role":"model","parts":[{parts}]}},"index":0}}"#
        );
        out.frame(format!(r#"{{{}{beside}"candidates":[{candidate}]}}"#, self.head));
    }
}

impl Splice for GeminiSplice {
    fn usage<'a>(&self, json: Json<'a>) -> Json<'a> {
        json.get("usageMetadata")
    }

    fn delivered(&mut self, json: Json<'_>, _: &str) {
        if self.head.is_empty() {
            self.head = json.members_source(|key, _| {
                matches!(key, b"responseId" | b"modelVersion" | b"createTime")
            });
        }
    }

    fn text(&mut self, text: &str, out: &mut Output) {
        self.chunk(out, &format!(r#"{{"text":{}}}"#, quote(text)), "", "");
    }

    fn carry(&mut self, json: Json<'_>, out: &mut Output) {
        let candidate = json.get("candidates").first();
        for part in candidate.at(&["content", "parts"]).items() {
            let [text, thought, signature] = part.pick(["text", "thought", "thoughtSignature"]);
            if !text.exists() || thought.is_set() {
                self.chunk(out, &part.source(), "", "");
            } else if signature.is_set() {
                let part = format!(r#"{{"text":"","thoughtSignature":{}}}"#, signature.source());
                self.chunk(out, &part, "", "");
            }
        }
        if candidate.get("finishReason").is_set() {
            self.finish = Some(candidate.members_source(|key, _| {
                matches!(
                    key,
                    b"finishReason" | b"finishMessage" | b"safetyRatings" | b"continuationToken"
                )
            }));
        }
        if json.at(&["promptFeedback", "blockReason"]).is_set() {
            self.feedback = json.members_source(|key, _| key == b"promptFeedback");
        }
    }

    fn end(&mut self, usage: Option<&str>, out: &mut Output) {
        // Only a blocked prompt ends without a finish reason.
        let finish = self.finish.as_deref().unwrap_or_default();
        let usage = usage.map(|usage| format!(r#""usageMetadata":{usage},"#)).unwrap_or_default();
        self.chunk(out, r#"{"text":""}"#, finish, &(usage + &self.feedback));
    }
}
