use std::collections::{BTreeMap, HashMap};

use crate::wire::{
    Reply,
    dialect::draft::{Draft, Frames, ToolResult, as_text, list},
    json::{Json, quote},
};

/// Members of a delta that are not joined as plain strings or lists.
const NESTED: [&str; 5] = ["content", "tool_calls", "reasoning_details", "audio", "function_call"];

pub(super) fn assemble(frames: Frames<'_>, reply: &Reply) -> Vec<String> {
    let mut whole = None;
    let mut message = Message::default();
    frames(&mut |json| {
        let is_first = |choice: &Json<'_>| choice.get("index").u64().unwrap_or(0) == 0;
        let choice = json.get("choices").items().find(is_first).unwrap_or_default();
        let [delta, plain] = choice.pick(["delta", "message"]);
        message.add(delta);
        if plain.is_object() {
            whole = Some(plain.source().into_owned());
        }
    });
    vec![whole.unwrap_or_else(|| message.finish(reply))]
}

#[derive(Default)]
struct Message {
    members: Draft,
    objects: BTreeMap<&'static str, Draft>,
    /// The content, for a server that sends it as a list of parts.
    parts: Vec<Draft>,
    details: Vec<Draft>,
    /// What else came with each tool call, such as a signature, by the call's id.
    extras: HashMap<String, Draft>,
    last_call: String,
}

impl Message {
    fn add(&mut self, delta: Json<'_>) {
        let [content, calls, details, ..] = delta.pick(NESTED);
        // Groq labels each delta with a channel, and refuses that in a request.
        self.members.merge(delta, &[&NESTED[..], &["channel"]].concat());
        for key in ["audio", "function_call"].into_iter().filter(|key| delta.get(key).is_set()) {
            self.objects.entry(key).or_default().merge(delta.get(key), &[]);
        }
        if content.is_string() && content.is_set() {
            let text = like(&mut self.parts, &[("type", r#""text""#)]);
            text.append("text", &content.source());
        }
        for part in content.items() {
            let kind = part.get("type");
            if !matches!(kind.name(), b"text" | b"thinking") {
                self.parts.push(Draft::of(part));
            } else {
                like(&mut self.parts, &[("type", &kind.source())]).merge(part, &[]);
            }
        }
        for detail in details.items() {
            let [kind, index, data] = detail.pick(["type", "index", "data"]);
            if data.exists() {
                self.details.push(Draft::of(detail));
            } else {
                let names = [("type", &*kind.source()), ("index", &index.source())];
                like(&mut self.details, &names).merge(detail, &[]);
            }
        }
        for call in calls.items() {
            if call.get("id").is_set() {
                self.last_call = call.get("id").text().into();
            }
            let known = ["index", "id", "type", "function", "custom"];
            self.extras.entry(self.last_call.clone()).or_default().merge(call, &known);
        }
    }

    fn finish(mut self, reply: &Reply) -> String {
        let mut message = self.members;
        message.set("role", r#""assistant""#);
        let content = match (reply.text(), reply.tool_calls()) {
            _ if self.parts.iter().any(|part| part.get("type") != r#""text""#) => list(self.parts),
            ("", [_, ..]) => "null".into(),
            (text, _) => quote(text),
        };
        message.set("content", content);
        if !self.details.is_empty() {
            message.set("reasoning_details", list(self.details));
        }
        let calls = reply.tool_calls().iter().map(|call| {
            let (kind, input) =
                if call.free_form { ("custom", "input") } else { ("function", "arguments") };
            let mut entry = self.extras.remove(call.id()).unwrap_or_default();
            let name = quote(call.name());
            let arguments = quote(call.arguments());
            entry.set("id", quote(call.id()));
            entry.set("type", quote(kind));
            entry.set(kind, format!(r#"{{"name":{name},"{input}":{arguments}}}"#));
            entry
        });
        if !reply.tool_calls().is_empty() && !self.objects.contains_key("function_call") {
            message.set("tool_calls", list(calls));
        }
        self.objects.iter().for_each(|(key, object)| message.set(key, object.to_string()));
        message.to_string()
    }
}

/// The last draft if it has these members, or else a new draft with them.
fn like<'a>(drafts: &'a mut Vec<Draft>, names: &[(&str, &str)]) -> &'a mut Draft {
    let names = names.iter().filter(|(_, value)| *value != "null");
    if !drafts.last().is_some_and(|last| names.clone().all(|(key, value)| last.get(key) == *value))
    {
        let mut draft = Draft::default();
        names.for_each(|(key, value)| draft.set(key, *value));
        drafts.push(draft);
    }
    drafts.last_mut().expect("there was one, or one was pushed")
}

pub(super) fn results(results: &[ToolResult<'_>]) -> Vec<String> {
    let turn = |(call, result): &ToolResult<'_>| {
        let id = quote(call.id());
        let content = quote(&as_text(result));
        format!(r#"{{"role":"tool","tool_call_id":{id},"content":{content}}}"#)
    };
    results.iter().map(turn).collect()
}
