use crate::wire::{
    dialect::splice::{OPEN_REASONING, Splice},
    framing::Output,
    json::{Json, patch::Patch, quote},
};

#[derive(Default)]
pub(super) struct ConverseSplice {
    /// The index of the open block, or else of the next.
    index: u64,
    open: Option<Open>,
    stop: Option<String>,
    metadata: Option<Patch>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Open {
    Text,
    /// With its index in its own attempt.
    Other(Option<u64>),
}

/// The block that an event belongs to. Text and reasoning have no start: a delta opens them.
fn block_of(event: Json<'_>) -> Open {
    let delta = event.get("delta");
    let is_text = delta.get("text").or(delta.get("citation")).exists()
        || !delta.or(event.get("start")).is_set();
    if is_text { Open::Text } else { Open::Other(event.get("contentBlockIndex").u64()) }
}

impl ConverseSplice {
    fn write(&self, name: &str, members: &str, out: &mut Output) {
        out.named(name, format!(r#"{{{members}"contentBlockIndex":{}}}"#, self.index));
    }

    /// Closes the open block, unless it is `next`.
    fn enter(&mut self, next: Option<Open>, out: &mut Output) {
        if self.open.is_some() && self.open != next {
            self.write("contentBlockStop", "", out);
            self.index = self.index.saturating_add(1);
        }
        self.open = next;
    }
}

impl Splice for ConverseSplice {
    fn usage<'a>(&self, json: Json<'a>) -> Json<'a> {
        json.at(&["metadata", "usage"])
    }

    fn delivered(&mut self, json: Json<'_>, _: &str) {
        let (kind, event) = json.members().next().unwrap_or_default();
        let index = event.get("contentBlockIndex").u64().unwrap_or(self.index);
        (self.index, self.open) = match kind.name() {
            b"contentBlockStart" | b"contentBlockDelta" => (index, Some(block_of(event))),
            b"contentBlockStop" => (index.saturating_add(1), None),
            _ => return,
        };
    }

    fn obstacle(&self) -> Option<&'static str> {
        matches!(self.open, Some(Open::Other(_))).then_some(OPEN_REASONING)
    }

    fn text(&mut self, text: &str, out: &mut Output) {
        self.enter(Some(Open::Text), out);
        self.write("contentBlockDelta", &format!(r#""delta":{{"text":{}}},"#, quote(text)), out);
    }

    fn carry(&mut self, json: Json<'_>, out: &mut Output) {
        let (kind, event) = json.members().next().unwrap_or_default();
        match kind.name() {
            // Text has gone through `text` already.
            b"contentBlockStart" | b"contentBlockDelta" if block_of(event) != Open::Text => {
                self.enter(Some(block_of(event)), out);
                let members = event.members_source(|key, _| matches!(key, b"start" | b"delta"));
                self.write(&kind.text(), &members, out);
            }
            b"contentBlockStop" if self.open != Some(Open::Text) => self.enter(None, out),
            b"messageStop" => self.stop = Some(event.source().into()),
            b"metadata" => self.metadata = Some(Patch::of(event)),
            _ => {}
        }
    }

    fn end(&mut self, usage: Option<&str>, out: &mut Output) {
        self.enter(None, out);
        self.stop.iter().for_each(|stop| out.named("messageStop", stop));
        if let Some(mut metadata) = self.metadata.take() {
            usage.and_then(|usage| metadata.set(&["usage"], usage));
            out.named("metadata", metadata.0);
        }
    }
}
