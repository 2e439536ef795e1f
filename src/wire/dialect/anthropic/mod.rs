//! Anthropic's Messages.

mod clouds;
mod splice;
mod turn;

use http::{HeaderMap, Uri};

use super::{
    Offer,
    draft::{Frames, ToolResult},
    jobs::{Decoded, EditRequest, Paths, ReadAnswer, ReadRequest, Turns, WriteStream},
};
use crate::wire::{
    ErrorKind, Reply,
    answer::{Answer, Block, Fragment, total},
    dialect::splice::Splice,
    framing::{Layout, Output},
    json::{Json, patch::Patch, quote},
    late_error::LateError,
};

pub(super) struct Anthropic;

impl ReadRequest for Anthropic {
    fn serves(&self, path: &str, body: Json<'_>) -> bool {
        let vertex = path.ends_with("awPredict") && path.contains("/publishers/anthropic/");
        // Many other APIs have a `/messages`, and counting tokens on Vertex has the same suffix.
        let messages = path.ends_with("/messages") && body.get("messages").is_array();
        // Other models' bodies at that path have no version, and Claude's oldest have no messages.
        let bedrock = clouds::is_invoke(path)
            && body.get("anthropic_version").exists()
            && body.get("messages").is_array();
        bedrock
            || path.ends_with("/v1/messages")
            || messages
            || vertex && !path.contains("/count-tokens:")
    }

    fn streams(&self, path: &str, body: Json<'_>) -> bool {
        body.get("stream").bool() == Some(true) || self.layout(path) == Layout::Chunks
    }

    fn layout(&self, path: &str) -> Layout {
        if clouds::is_invoke(path) && path.ends_with("-stream") {
            Layout::Chunks
        } else {
            Layout::Unknown
        }
    }

    fn token_limits(&self) -> Paths {
        &[&["max_tokens"]]
    }

    fn stop_sequences(&self) -> Paths {
        &[&["stop_sequences"]]
    }

    fn is_constrained(&self, body: Json<'_>) -> bool {
        body.get("output_format").or(body.at(&["output_config", "format"])).is_set()
    }

    fn provider(&self) -> &'static str {
        "anthropic"
    }
}

impl EditRequest for Anthropic {
    fn thinking_budgets(&self) -> Paths {
        &[&["thinking", "budget_tokens"]]
    }

    fn path_at(
        &self,
        endpoint: &Uri,
        from: &Uri,
        model: &str,
        stream: bool,
    ) -> Result<Option<String>, &'static str> {
        clouds::path(endpoint, from, model, stream)
    }

    fn fit_to(&self, uri: &Uri, body: &mut Patch, headers: &mut HeaderMap) {
        clouds::fit(uri, body, headers);
    }
}

impl ReadAnswer for Anthropic {
    fn decode<'a>(&self, json: Json<'a>, _: bool, answer: &mut Answer) -> Decoded<'a> {
        let [kind, index, delta] = json.pick(["type", "index", "delta"]);
        match kind.name() {
            b"content_block_delta" => read_delta(delta, index, answer),
            b"content_block_start" => read_block(json.get("content_block"), index.u64(), answer),
            b"content_block_stop" => {
                answer.marks.reasoning = answer.block == Block::Reasoning;
                answer.block = Block::Text;
                answer.block_open = false;
            }
            b"message_start" => read_message(json.get("message"), answer),
            b"message_delta" => {
                count(json.get("usage"), answer);
                answer.marks.ending = true;
                answer.finish(delta.get("stop_reason"));
            }
            b"message_stop" => answer.end(),
            b"message" | b"" if json.get("content").is_array() => {
                read_message(json, answer);
                answer.finish(json.get("stop_reason"));
                answer.end();
                if !answer.has_output() {
                    return Decoded::Hollow;
                }
            }
            _ => return Decoded::Unknown,
        }
        Decoded::Known
    }

    fn identity<'a>(&self, json: Json<'a>) -> [Json<'a>; 2] {
        json.get("message").or(json).pick(["id", "model"])
    }
}

impl WriteStream for Anthropic {
    fn filler(&self, _: &HeaderMap, out: &mut Output) {
        out.typed("ping", "");
    }

    fn end_marker(&self, out: &mut Output) {
        out.typed("message_stop", "");
    }

    fn error_event(&self, error: &LateError, out: &mut Output) {
        let kind = match error.status {
            _ if error.code.ends_with("_error") && error.code != "server_error" => &error.code,
            429 if error.kind == ErrorKind::Quota => "billing_error",
            429 => "rate_limit_error",
            401 => "authentication_error",
            503 | 529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        let kind = quote(kind);
        let message = &error.message;
        out.typed("error", &format!(r#","error":{{"type":{kind},"message":{message}}}"#));
    }

    fn splice(&self) -> Option<Box<dyn Splice>> {
        Some(Box::<splice::AnthropicSplice>::default())
    }
}

impl Turns for Anthropic {
    fn native_turn(&self, frames: Frames<'_>, _: &Reply) -> Vec<String> {
        turn::assemble(frames)
    }

    fn tool_results(&self, results: &[ToolResult<'_>]) -> Vec<String> {
        turn::results(results)
    }

    fn offer(&self, body: Json<'_>) -> Offer {
        let mut offer = Offer::read(body);
        let blocks = body.get("messages").items().flat_map(|turn| turn.get("content").items());
        for change in blocks.flat_map(|block| block.get("tool_changes").items().chain([block])) {
            if change.get("type").name() == b"tool_addition" {
                let tool = change.get("tool");
                match tool.get("type").name() {
                    b"tool_reference" => {}
                    _ => offer.add_declared(tool.get("definition").or(tool), ""),
                }
            }
        }
        offer.is_partial |= body.get("thread").is_set();
        offer
    }
}

fn read_message(message: Json<'_>, answer: &mut Answer) {
    count(message.get("usage"), answer);
    for (index, block) in message.get("content").items().enumerate() {
        read_block(block, Some(index as u64), answer);
    }
}

fn read_block(block: Json<'_>, key: Option<u64>, answer: &mut Answer) {
    answer.block = match block.get("type").name() {
        b"text" => {
            answer.text(block.get("text"));
            Block::Text
        }
        b"thinking" | b"redacted_thinking" => {
            answer.hidden_reasoning(true);
            answer.reasoning(block.get("thinking"));
            Block::Reasoning
        }
        b"tool_use" => {
            let [id, name, namespace, input] = block.pick(["id", "name", "toolset_name", "input"]);
            // In a stream, `{}` only holds the place of the arguments.
            let arguments =
                if input.is_set() || !answer.streamed { input } else { Json::default() };
            answer.tool_call(Fragment {
                key,
                id,
                name,
                namespace,
                arguments,
                ..Fragment::default()
            });
            Block::Tool
        }
        // It only says that another model takes over.
        b"fallback" => {
            answer.marks.progress = true;
            answer.identity.note("", &block.at(&["to", "model"]).text());
            Block::Other
        }
        kind => {
            answer.other_named(block.get(if kind == b"server_tool_use" { "name" } else { "type" }));
            Block::Other
        }
    };
}

fn read_delta(delta: Json<'_>, index: Json<'_>, answer: &mut Answer) {
    let [kind, text] = delta.pick(["type", "text"]);
    match (kind.name(), answer.block) {
        (b"text_delta", _) => answer.text(text),
        (b"thinking_delta" | b"signature_delta", _) => {
            answer.hidden_reasoning(delta.get("signature").is_set());
            answer.reasoning(delta.get("thinking"));
        }
        (b"input_json_delta", Block::Other) if delta.get("partial_json").is_blank() => {}
        (b"input_json_delta", Block::Other) => answer.harmless_other(),
        (b"input_json_delta", _) => {
            let arguments = delta.get("partial_json");
            answer.tool_call(Fragment { key: index.u64(), arguments, ..Fragment::default() });
        }
        _ => {
            let mut content = delta.members().filter(|(key, _)| key.name() != b"type");
            answer.marks.progress = content
                .any(|(_, value)| value.is_set() && !(value.is_string() && value.is_blank()));
        }
    }
}

fn count(usage: Json<'_>, answer: &mut Answer) {
    let input @ [_, written, cached] =
        usage.pick(["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]);
    // The closing report may leave out what the opening one said about the prompt.
    let input = total(input).max(answer.usage.map(|usage| usage.input));
    answer.count(input, usage.get("output_tokens").u64());
    answer.count_parts([cached, written, usage.at(&["output_tokens_details", "thinking_tokens"])]);
}
