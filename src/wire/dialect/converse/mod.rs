//! Amazon Bedrock's Converse. The framing hands each event on as `{"its type": payload}`.

mod splice;
mod turn;

use std::ops::Range;

use http::Uri;

use super::{
    Offer, bedrock,
    draft::{Frames, ToolResult},
    jobs::{Decoded, EditRequest, Paths, ReadAnswer, ReadRequest, Turns, WriteStream},
};
use crate::wire::{
    Reply, Role,
    answer::{Answer, Block, Fragment, Part, total},
    dialect::splice::Splice,
    framing::Layout,
    json::{Json, quote},
};

pub(super) struct Converse;

impl ReadRequest for Converse {
    fn serves(&self, path: &str, _: Json<'_>) -> bool {
        matches!(bedrock::operation(path), Some("converse" | "converse-stream"))
    }

    fn streams(&self, path: &str, _: Json<'_>) -> bool {
        self.layout(path) == Layout::Messages
    }

    fn layout(&self, path: &str) -> Layout {
        if path.ends_with("-stream") { Layout::Messages } else { Layout::Unknown }
    }

    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        bedrock::model_in_path(path)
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

    fn provider(&self) -> &'static str {
        "aws.bedrock"
    }
}

impl EditRequest for Converse {
    fn turn(&self, role: Role, text: &str) -> String {
        format!(r#"{{"role":"{}","content":[{}]}}"#, role.name(), self.text_part(text))
    }

    fn text_part(&self, text: &str) -> String {
        format!(r#"{{"text":{}}}"#, quote(text))
    }

    fn thinking_budgets(&self) -> Paths {
        &[&["additionalModelRequestFields", "thinking", "budget_tokens"]]
    }

    fn path_at(
        &self,
        endpoint: &Uri,
        from: &Uri,
        _: &str,
        _: bool,
    ) -> Result<Option<String>, &'static str> {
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
            b"contentBlockStop" => {
                answer.marks.reasoning = answer.block == Block::Reasoning;
                answer.block = Block::Text;
                answer.block_open = false;
            }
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
    fn splice(&self) -> Option<Box<dyn Splice>> {
        Some(Box::<splice::ConverseSplice>::default())
    }
}

impl Turns for Converse {
    fn native_turn(&self, frames: Frames<'_>, _: &Reply) -> Vec<String> {
        turn::assemble(frames)
    }

    fn tool_results(&self, results: &[ToolResult<'_>]) -> Vec<String> {
        turn::results(results)
    }

    fn offer(&self, body: Json<'_>) -> Offer {
        let [tools, choice] = body.get("toolConfig").pick(["tools", "toolChoice"]);
        let mut offer = Offer::default();
        for tool in tools.items().map(|tool| tool.get("toolSpec")) {
            offer.add(tool.get("name"), tool.at(&["inputSchema", "json"]));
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
            answer.tool_call(Fragment {
                key,
                id,
                name,
                arguments,
                part: Part::Start,
                ..Fragment::default()
            });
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
            let key = event.get(INDEX).u64();
            let arguments = content.get("input");
            answer.tool_call(Fragment { key, arguments, ..Fragment::default() });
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
