use std::collections::{HashMap, HashSet};

use crate::wire::{
    dialect::jobs::{OPEN_REASONING, Splice},
    framing::Output,
    json::{Json, patch::Patch, quote},
};

#[derive(Default)]
pub(super) struct ResponsesSplice {
    /// The response's id, as JSON.
    id: Option<String>,
    /// The last sequence number sent. llama.cpp sends none.
    sequence: Option<u64>,
    /// Each item that the caller has seen, in its latest form, for the closing event.
    items: Vec<String>,
    /// The ids of those items, as JSON. A server may use the same ones in every response.
    ids: HashSet<String>,
    /// The places in `items` of the open items other than the message, by their [`key`].
    open: HashMap<Vec<u8>, usize>,
    message: Option<Message>,
    /// The id of the continuation's own message, for when a new one has to be opened.
    spare_id: Option<String>,
    /// The `phase` of the latest message, as JSON, and that of the continuation's own.
    phase: Option<String>,
    spare_phase: Option<String>,
    /// The continuation has had a message already, so its next is a new one for the caller too.
    had_message: bool,
    last_event: Option<(String, Patch)>,
    /// The caller got text in a closing event alone, so not all that it has is known.
    skipped_deltas: bool,
}

/// The message item that is open.
struct Message {
    id: String,
    index: usize,
    closed_parts: Vec<String>,
    part: Option<Part>,
}

#[derive(Default)]
struct Part {
    text: String,
    /// `output_text.done` has been sent.
    done: bool,
}

/// What tells an event's item from the others of its attempt.
fn key(json: Json<'_>) -> Vec<u8> {
    json.get("output_index").or(json.get("item_id")).or(json.at(&["item", "id"])).bytes().to_vec()
}

fn text_part(text: &str) -> String {
    format!(r#"{{"type":"output_text","text":{},"annotations":[]}}"#, quote(text))
}

impl Message {
    fn new(id: String, index: usize) -> Self {
        Self { id, index, closed_parts: Vec::new(), part: None }
    }

    fn item(&self, status: &str, phase: Option<&str>) -> String {
        let phase = phase.map(|phase| format!(r#","phase":{phase}"#)).unwrap_or_default();
        let id = &self.id;
        let content = self.closed_parts.join(",");
        format!(
            r#"{{"type":"message","id":{id},"role":"assistant","status":"{status}"{phase},"content":[{content}]}}"#
        )
    }

    /// The members that address the open part.
    fn address(&self) -> String {
        let id = &self.id;
        let index = self.index;
        let part = self.closed_parts.len();
        format!(r#","item_id":{id},"output_index":{index},"content_index":{part}"#)
    }
}

impl ResponsesSplice {
    fn next_sequence(&mut self) -> Option<u64> {
        self.sequence = self.sequence.map(|last| last.saturating_add(1));
        self.sequence
    }

    fn write(&mut self, kind: &str, members: &str, out: &mut Output) {
        let sequence = self.next_sequence().map(|n| format!(r#","sequence_number":{n}"#));
        out.typed(&format!("response.{kind}"), &(sequence.unwrap_or_default() + members));
    }

    fn forward(&mut self, name: &str, mut event: Patch, out: &mut Output) {
        match self.next_sequence() {
            Some(next) => drop(event.set(&["sequence_number"], &next.to_string())),
            None => event.remove(&["sequence_number"]),
        }
        out.named(name, event.0);
    }

    fn write_item(&mut self, stage: &str, message: &Message, status: &str, out: &mut Output) {
        self.items[message.index] = message.item(status, self.phase.as_deref());
        let index = message.index;
        let item = &self.items[message.index];
        let members = format!(r#","output_index":{index},"item":{item}"#);
        self.write(&format!("output_item.{stage}"), &members, out);
    }

    fn open_message(&mut self, out: &mut Output) -> Message {
        let index = self.items.len();
        let spare = self.spare_id.take().filter(|id| self.ids.insert(id.clone()));
        let id = spare.unwrap_or_else(|| format!(r#""msg_resumed_{index}""#));
        let message = Message::new(id, index);
        self.phase = self.spare_phase.clone().or(self.phase.take());
        self.items.push(String::new());
        self.write_item("added", &message, "in_progress", out);
        message
    }

    fn close_message(&mut self, status: &str, out: &mut Output) {
        let Some(mut message) = self.message.take() else { return };
        if let Some(Part { text, done }) = message.part.take() {
            let address = message.address();
            let part = text_part(&text);
            if !done {
                let members = format!(r#"{address},"text":{},"logprobs":[]"#, quote(&text));
                self.write("output_text.done", &members, out);
            }
            self.write("content_part.done", &format!(r#"{address},"part":{part}"#), out);
            message.closed_parts.push(part);
        }
        self.write_item("done", &message, status, out);
    }

    /// Follows an item other than the message, and returns its place if the event is about one.
    fn follow(&mut self, kind: &[u8], json: Json<'_>) -> Option<usize> {
        let item = || json.get("item").source().into_owned();
        match kind {
            b"response.output_item.added" => {
                self.open.insert(key(json), self.items.len());
                self.items.push(item());
                Some(self.items.len() - 1)
            }
            b"response.output_item.done" => {
                self.open.remove(&key(json)).inspect(|&place| self.items[place] = item())
            }
            _ => self.open.get(&key(json)).copied(),
        }
    }
}

fn item_id(json: Json<'_>) -> String {
    quote(&json.at(&["item", "id"]).text())
}

fn source_if_any(value: Json<'_>) -> Option<String> {
    value.exists().then(|| value.source().into())
}

fn is_message(json: Json<'_>) -> bool {
    json.at(&["item", "type"]).name() == b"message"
}

impl Splice for ResponsesSplice {
    fn usage<'a>(&self, json: Json<'a>) -> Json<'a> {
        json.at(&["response", "usage"])
    }

    fn delivered(&mut self, json: Json<'_>, text: &str) {
        let [kind, sequence] = json.pick(["type", "sequence_number"]);
        self.sequence = sequence.u64().or(self.sequence);
        if kind.name() == b"response.output_item.added" {
            self.ids.insert(item_id(json));
        }
        if matches!(kind.name(), b"response.output_text.done" | b"response.content_part.done")
            && let Some(Message { part, .. }) = &self.message
        {
            let has_text = json.get("text").or(json.at(&["part", "text"])).is_set();
            self.skipped_deltas |=
                has_text && part.as_ref().is_none_or(|part| part.text.is_empty());
        }
        match (kind.name(), &mut self.message) {
            (b"response.output_text.delta", message) => {
                // A server may not have announced the message.
                let message = message.get_or_insert_with(|| {
                    self.items.push("null".into());
                    Message::new(quote(&json.get("item_id").text()), self.items.len() - 1)
                });
                message.part.get_or_insert_default().text.push_str(text);
            }
            (b"response.created", _) => self.id = source_if_any(json.at(&["response", "id"])),
            (b"response.output_item.added", _) if is_message(json) => {
                self.message = Some(Message::new(item_id(json), self.items.len()));
                self.phase = source_if_any(json.at(&["item", "phase"]));
                self.items.push(json.get("item").source().into());
            }
            (b"response.output_item.done", Some(message)) if is_message(json) => {
                self.items[message.index] = json.get("item").source().into();
                self.message = None;
            }
            (b"response.content_part.added", Some(message)) => message.part = Some(Part::default()),
            (b"response.output_text.done", Some(message)) => {
                message.part.get_or_insert_default().done = true;
            }
            (b"response.content_part.done", Some(message)) => {
                message.closed_parts.push(json.get("part").source().into());
                message.part = None;
            }
            (kind, _) => drop(self.follow(kind, json)),
        }
    }

    fn obstacle(&self) -> Option<&'static str> {
        let skipped_deltas = self.skipped_deltas.then_some("its text did not come in deltas");
        (!self.open.is_empty()).then_some(OPEN_REASONING).or(skipped_deltas)
    }

    fn turn_member(&self) -> Option<(&'static str, &str)> {
        Some(("phase", self.phase.as_deref()?))
    }

    fn text(&mut self, text: &str, out: &mut Output) {
        let is_closing = |message: &Message| match &message.part {
            Some(part) => part.done,
            None => !message.closed_parts.is_empty(),
        };
        if self.message.as_ref().is_some_and(is_closing) {
            self.close_message("completed", out);
        }
        let mut message = self.message.take().unwrap_or_else(|| self.open_message(out));
        let address = message.address();
        if message.part.is_none() {
            self.write(
                "content_part.added",
                &format!(r#"{address},"part":{}"#, text_part("")),
                out,
            );
        }
        message.part.get_or_insert_default().text.push_str(text);
        let members = format!(r#"{address},"delta":{},"logprobs":[]"#, quote(text));
        self.write("output_text.delta", &members, out);
        self.message = Some(message);
    }

    fn carry(&mut self, json: Json<'_>, out: &mut Output) {
        let kind = json.get("type");
        match kind.name() {
            b"response.completed" | b"response.incomplete" | b"response.done" => {
                self.last_event = Some((kind.text().into(), Patch::of(json)));
            }
            // Text has gone through `text` already, whatever item it came in.
            name if name.starts_with(b"response.output_text.") => {}
            b"response.created" => self.had_message = false,
            b"response.output_item.added" if is_message(json) => {
                self.spare_id = Some(item_id(json));
                self.spare_phase = source_if_any(json.at(&["item", "phase"]));
                if std::mem::replace(&mut self.had_message, true) && self.spare_phase != self.phase
                {
                    self.close_message("completed", out);
                }
            }
            _ if is_message(json) => {}
            // The caller has this reasoning already. Its later events find no open item.
            b"response.output_item.added"
                if json.at(&["item", "type"]).name() == b"reasoning"
                    && self.ids.contains(&item_id(json)) => {}
            name => {
                if name == b"response.output_item.added" {
                    self.close_message("completed", out);
                }
                if let Some(place) = self.follow(name, json) {
                    let mut event = Patch::of(json);
                    event.set(&["output_index"], &place.to_string());
                    self.forward(&kind.text(), event, out);
                }
            }
        }
    }

    fn end(&mut self, usage: Option<&str>, out: &mut Output) {
        let Some((name, mut event)) = self.last_event.take() else { return };
        self.close_message(
            if name == "response.incomplete" { "incomplete" } else { "completed" },
            out,
        );
        let output = format!("[{}]", self.items.join(","));
        for (key, value) in
            [("id", self.id.as_deref()), ("output", Some(&output)), ("usage", usage)]
        {
            value.and_then(|value| event.set(&["response", key], value));
        }
        // Some servers add this summary, which would now hold only the last piece.
        event.remove(&["response", "output_text"]);
        self.forward(&name, event, out);
    }
}
