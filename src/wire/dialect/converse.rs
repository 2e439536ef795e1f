//! Amazon Bedrock's Converse. The framing hands each event on as `{"its type": payload}`.

use std::{collections::BTreeMap, ops::Range};

use http::Uri;

use super::{
    Offer, bedrock,
    draft::{Draft, Frames, ToolResult, as_object, list, turn_of},
    jobs::{
        Decoded, NewPath, OPEN_REASONING, Paths, ReadAnswer, Requests, Splice, Turns, WriteStream,
    },
};
use crate::wire::{
    Reply, Role,
    answer::{Answer, Block, Fragment, total},
    framing::{Layout, Output},
    json::{Index, Json, Key, patch::Patch, quote},
    url,
};

pub(super) struct Converse;

impl Requests for Converse {
    fn serves(&self, path: &str, _: Json<'_>) -> bool {
        matches!(bedrock::operation(path), Some("converse" | "converse-stream"))
    }

    fn layout(&self, path: &str) -> Layout {
        if path.ends_with("-stream") { Layout::Messages } else { Layout::Unknown }
    }

    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        // An ARN may have slashes that were not escaped.
        let whole =
            || bedrock::operation(path).and(Some(path.find("/model/")? + 7..path.rfind('/')?));
        whole().or_else(|| url::between(path, "/model/", '/'))
    }

    fn token_limits(&self) -> Paths {
        &[&["inferenceConfig", "maxTokens"]]
    }

    fn stop_sequences(&self) -> Paths {
        &[&["inferenceConfig", "stopSequences"]]
    }

    fn is_constrained(&self, body: Json<'_>) -> bool {
        body.at(&["outputConfig", "textFormat"]).is_set()
    }

    fn turn(&self, role: Role, text: &str) -> String {
        format!(r#"{{"role":"{}","content":[{}]}}"#, role.name(), self.text_part(text))
    }

    fn text_part(&self, text: &str) -> String {
        format!(r#"{{"text":{}}}"#, quote(text))
    }

    fn thinking_budgets(&self) -> Paths {
        &[&["additionalModelRequestFields", "thinking", "budget_tokens"]]
    }

    fn path_at(&self, endpoint: &Uri, from: &Uri, _: &str, _: bool) -> NewPath {
        bedrock::path_at(endpoint, from)
    }
}

impl ReadAnswer for Converse {
    fn decode<'a>(&self, json: Json<'a>, bare: bool, answer: &mut Answer) -> Decoded<'a> {
        let (kind, event) = json.members().next().unwrap_or_default();
        match kind.name() {
            _ if bare => return read_plain(json, answer),
            b"contentBlockDelta" => read_delta(event, answer),
            b"contentBlockStart" => read_block(event.get("start"), event.get(INDEX).u64(), answer),
            b"contentBlockStop" => answer.close_block(),
            b"messageStart" => {}
            b"messageStop" => answer.finish(event.get("stopReason")),
            // It is the last event, but says nothing of whether the answer is whole.
            b"metadata" => {
                count(event.get("usage"), answer);
                if answer.is_finished() {
                    answer.end();
                }
            }
            _ => return Decoded::Unknown,
        }
        Decoded::Known
    }
}

impl WriteStream for Converse {
    fn splice(&self) -> Box<dyn Splice> {
        Box::<ConverseSplice>::default()
    }
}

impl Turns for Converse {
    fn native_turn(&self, frames: Frames<'_>, _: &Reply) -> Vec<String> {
        let mut whole = Vec::<String>::new();
        let mut blocks = BTreeMap::<_, DraftBlock>::new();
        frames(&mut |json| {
            whole.extend(
                json.at(&["output", "message", "content"])
                    .items()
                    .map(|block| block.source().into()),
            );
            let event = json.get("contentBlockStart").or(json.get("contentBlockDelta"));
            for (kind, content) in event.get("start").or(event.get("delta")).members() {
                blocks.entry(event.get(INDEX).u64()).or_default().add(kind, content);
            }
        });
        whole.extend(blocks.into_values().filter_map(DraftBlock::finish));
        turn_of("assistant", "content", whole)
    }

    fn tool_result(&self, (call, result): &ToolResult<'_>) -> String {
        let (Ok(text) | Err(text)) = result;
        // Only some models take a status, so a success has none.
        let status = if result.is_err() { r#","status":"error""# } else { "" };
        let id = quote(call.id());
        let text = quote(text);
        format!(r#"{{"toolResult":{{"toolUseId":{id},"content":[{{"text":{text}}}]{status}}}}}"#)
    }

    fn results_key(&self) -> Option<&'static str> {
        Some("content")
    }

    fn offer(&self, body: Json<'_>) -> Offer {
        let [tools, choice] = body.get("toolConfig").pick(["tools", "toolChoice"]);
        let mut offer = Offer::default();
        for tool in tools.items().map(|tool| tool.get("toolSpec")) {
            offer.add("", tool.get("name"), tool.at(&["inputSchema", "json"]));
        }
        offer.add_all(body.at(&["additionalModelRequestFields", "tools"]));
        offer.is_partial = body.get("promptVariables").exists();
        offer.must_call = choice.get("any").or(choice.get("tool")).exists();
        if choice.get("tool").exists() {
            offer.allow([choice.at(&["tool", "name"])]);
        }
        offer
    }
}

const INDEX: &str = "contentBlockIndex";

fn read_plain<'a>(json: Json<'a>, answer: &mut Answer) -> Decoded<'a> {
    let [output, reason, usage] = json.pick(["output", "stopReason", "usage"]);
    if !output.get("message").is_object() && !reason.is_set() {
        return Decoded::Unknown;
    }
    output.at(&["message", "content"]).items().for_each(|block| read_block(block, None, answer));
    count(usage, answer);
    answer.finish(reason);
    answer.end();
    Decoded::Known
}

/// A whole block, or the start of one.
fn read_block(block: Json<'_>, key: Option<u64>, answer: &mut Answer) {
    let (kind, content) = block.members().next().unwrap_or_default();
    answer.block = Block::Text;
    match kind.name() {
        b"" => {}
        b"text" => answer.text(content),
        b"citationsContent" => {
            content.get("content").items().for_each(|part| answer.text(part.get("text")))
        }
        b"reasoningContent" => {
            answer.hidden_reasoning(true);
            answer.reasoning(content.at(&["reasoningText", "text"]));
        }
        b"toolUse" if content.get("type").name() != b"server_tool_use" => {
            let [id, name, arguments] = content.pick(["toolUseId", "name", "input"]);
            answer.tool_call(Fragment { key, ..Fragment::start(id, name, arguments) });
        }
        _ => {
            answer.other();
            answer.block = Block::Other;
        }
    }
}

fn read_delta(event: Json<'_>, answer: &mut Answer) {
    let (kind, content) = event.get("delta").members().next().unwrap_or_default();
    match kind.name() {
        b"text" => answer.text(content),
        b"reasoningContent" => {
            answer.block = Block::Reasoning;
            answer.hidden_reasoning(
                content.get("signature").or(content.get("redactedContent")).is_set(),
            );
            answer.reasoning(content.get("text"));
        }
        b"toolUse" if answer.block != Block::Other => {
            answer.tool_call(Fragment::piece(event.get(INDEX).u64(), content.get("input")));
        }
        b"citation" => answer.marks.progress = true,
        _ if content.is_set() => answer.other(),
        _ => {}
    }
}

fn count(usage: Json<'_>, answer: &mut Answer) {
    let input @ [_, cached, written] =
        usage.pick(["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"]);
    answer.count(total(input), usage.get("outputTokens").u64());
    answer.count_parts([cached, written, Json::default()]);
}

#[derive(Default)]
struct DraftBlock {
    /// The block's one key, unless it is text.
    kind: Option<String>,
    members: Draft,
    input: String,
}

impl DraftBlock {
    fn add(&mut self, kind: Key<'_>, content: Json<'_>) {
        match kind.name() {
            b"text" => return self.members.append("text", &content.source()),
            b"citation" => return self.members.append("citations", &list([content.source()])),
            b"toolUse" => self.input += &content.get("input").text(),
            _ if content.is_array() => self.members.append("content", &content.source()),
            _ => {}
        }
        self.kind = Some(kind.text().into());
        self.members.merge(content, &["input"]);
    }

    fn finish(self) -> Option<String> {
        let Self { kind, mut members, input } = self;
        let text = members.get("text");
        let citations = members.get("citations");
        Some(match kind.as_deref() {
            // The API refuses a blank text block.
            None if Index::default().parse(text.as_bytes()).unwrap_or_default().is_blank() => {
                return None;
            }
            None if citations.is_empty() => members.to_string(),
            None => format!(
                r#"{{"citationsContent":{{"content":[{{"text":{text}}}],"citations":{citations}}}}}"#
            ),
            Some("reasoningContent") if members.get("redactedContent").is_empty() => {
                members.append("text", r#""""#);
                format!(r#"{{"reasoningContent":{{"reasoningText":{members}}}}}"#)
            }
            Some(kind) => {
                if kind == "toolUse" {
                    members.set("input", as_object(&input));
                }
                format!("{{{}:{members}}}", quote(kind))
            }
        })
    }
}

#[derive(Default)]
struct ConverseSplice {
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
    if is_text { Open::Text } else { Open::Other(event.get(INDEX).u64()) }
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
        let index = event.get(INDEX).u64().unwrap_or(self.index);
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
