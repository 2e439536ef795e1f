use crate::wire::{
    dialect::splice::{OPEN_REASONING, Splice},
    framing::Output,
    json::{Json, patch::Patch, quote},
};

#[derive(Default)]
pub(super) struct AnthropicSplice {
    /// How many blocks the caller has seen start. Only the last can be open.
    blocks: u64,
    open: Option<Open>,
    closing_delta: Option<Patch>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Open {
    Text,
    Other,
}

impl AnthropicSplice {
    fn index(&self) -> u64 {
        self.blocks.saturating_sub(1)
    }

    fn close(&mut self, out: &mut Output) {
        if self.open.take().is_some() {
            out.typed("content_block_stop", &format!(r#","index":{}"#, self.index()));
        }
    }

    fn start(&mut self, open: Open, block: &str, out: &mut Output) {
        self.close(out);
        self.open = Some(open);
        self.blocks = self.blocks.saturating_add(1);
        let members = format!(r#","index":{},"content_block":{block}"#, self.index());
        out.typed("content_block_start", &members);
    }

    fn delta(&self, delta: &str, out: &mut Output) {
        out.typed("content_block_delta", &format!(r#","index":{},"delta":{delta}"#, self.index()));
    }
}

fn is_text(json: Json<'_>) -> bool {
    json.at(&["content_block", "type"]).name() == b"text"
}

impl Splice for AnthropicSplice {
    fn usage<'a>(&self, json: Json<'a>) -> Json<'a> {
        json.get("usage").or(json.at(&["message", "usage"]))
    }

    fn delivered(&mut self, json: Json<'_>, _: &str) {
        match json.get("type").name() {
            b"content_block_start" => {
                self.blocks = json.get("index").u64().unwrap_or(self.blocks).saturating_add(1);
                self.open = Some(if is_text(json) { Open::Text } else { Open::Other });
            }
            b"content_block_stop" => self.open = None,
            _ => {}
        }
    }

    fn obstacle(&self) -> Option<&'static str> {
        (self.open == Some(Open::Other)).then_some(OPEN_REASONING)
    }

    fn text(&mut self, text: &str, out: &mut Output) {
        if self.open != Some(Open::Text) {
            self.start(Open::Text, r#"{"type":"text","text":""}"#, out);
        }
        self.delta(&format!(r#"{{"type":"text_delta","text":{}}}"#, quote(text)), out);
    }

    fn carry(&mut self, json: Json<'_>, out: &mut Output) {
        let carrying = self.open == Some(Open::Other);
        match json.get("type").name() {
            b"content_block_start" if !is_text(json) => {
                self.start(Open::Other, &json.get("content_block").source(), out);
            }
            // Text has gone through `text` already, whatever block it came in.
            b"content_block_delta" if json.at(&["delta", "type"]).name() == b"text_delta" => {}
            b"content_block_delta" if carrying => self.delta(&json.get("delta").source(), out),
            b"content_block_stop" if carrying => self.close(out),
            b"message_delta" => self.closing_delta = Some(Patch::of(json)),
            _ => {}
        }
    }

    fn end(&mut self, usage: Option<&str>, out: &mut Output) {
        self.close(out);
        let mut delta = self.closing_delta.take().unwrap_or_else(|| {
            Patch(br#"{"type":"message_delta","delta":{"stop_reason":null}}"#.to_vec())
        });
        delta.set(&["usage"], usage.unwrap_or(r#"{"output_tokens":0}"#));
        out.named("message_delta", delta.0);
        out.typed("message_stop", "");
    }
}
