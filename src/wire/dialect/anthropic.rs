//! Anthropic's Messages.

use std::collections::HashMap;

use http::{HeaderMap, HeaderValue, Uri};

use super::{
    Offer, bedrock,
    draft::{Draft, Frames, ToolResult, as_object, list, turn_of},
    jobs::{
        Decoded, NewPath, OPEN_REASONING, Paths, ReadAnswer, Requests, Splice, Turns, WriteStream,
    },
};
use crate::wire::{
    ErrorKind, Reply,
    answer::{Answer, Block, Fragment, total},
    framing::{Layout, Output},
    json::{Json, patch::Patch, quote},
    late_error::LateError,
    url,
};

pub(super) struct Anthropic;

impl Requests for Anthropic {
    fn serves(&self, path: &str, body: Json<'_>) -> bool {
        let vertex = path.ends_with("awPredict") && path.contains("/publishers/anthropic/");
        // Many other APIs have a `/messages`, and counting tokens on Vertex has the same suffix.
        let messages = path.ends_with("/messages") && body.get("messages").is_array();
        // Other models' bodies at that path have no version, and Claude's oldest have no messages.
        let bedrock = is_invoke(path)
            && body.get("anthropic_version").exists()
            && body.get("messages").is_array();
        bedrock
            || path.ends_with("/v1/messages")
            || messages
            || vertex && !path.contains("/count-tokens:")
    }

    fn layout(&self, path: &str) -> Layout {
        if is_invoke(path) && path.ends_with("-stream") { Layout::Chunks } else { Layout::Unknown }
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

    fn thinking_budgets(&self) -> Paths {
        &[&["thinking", "budget_tokens"]]
    }

    fn path_at(&self, endpoint: &Uri, from: &Uri, model: &str, stream: bool) -> NewPath {
        if is_invoke(from.path()) {
            return bedrock::path_at(endpoint, from);
        }
        let host = endpoint.host().unwrap_or_default();
        let base = endpoint.path().trim_end_matches('/');
        let is_vertex = host.contains("aiplatform.") && host.ends_with(".googleapis.com");
        let is_cloud = host.starts_with("bedrock-") || host.ends_with(".ai.azure.com");
        let names_place = base.contains("/projects/") && base.contains("/locations/");
        Ok(Some(if base.ends_with("/messages") {
            base.to_owned()
        } else if base.contains(ON_VERTEX) || names_place {
            let (place, rest) = base.split_once("/publishers/anthropic").unwrap_or((base, ""));
            let named = rest.strip_prefix("/models/").and_then(|rest| rest.split(':').next());
            let model = named.map_or_else(|| url::segment(model), str::to_owned);
            format!(
                "{place}{ON_VERTEX}{model}:{}",
                if stream { "streamRawPredict" } else { "rawPredict" }
            )
        } else if is_vertex && !from.path().contains(ON_VERTEX) {
            return Err("a URL on Vertex must go on to `/v1/projects/PROJECT/locations/REGION`");
        } else if base.contains("/model/") && base.contains("/invoke") {
            return Err("Bedrock's `invoke` has another framing: use its `/anthropic` endpoint");
        } else if base.is_empty() && (is_cloud || host == "api.anthropic.com") {
            format!("{}/v1/messages", if is_cloud { "/anthropic" } else { "" })
        } else if is_vertex || base.is_empty() {
            return Ok(None);
        } else if base.rsplit('/').next().is_some_and(url::is_version) {
            format!("{base}/messages")
        } else if base.ends_with("/anthropic") || endpoint.path().ends_with('/') {
            // Anthropic's SDKs take a base URL without the version.
            format!("{base}/v1/messages")
        } else {
            base.to_owned()
        }))
    }

    /// Vertex takes the version in the body and the model in the path, and the others the reverse.
    fn fit_to(&self, uri: &Uri, body: &mut Patch, headers: &mut HeaderMap) {
        let in_body = body
            .read(|root| root.get(MEMBER).text().into_owned())
            .filter(|version| !version.is_empty());
        if uri.path().contains(ON_VERTEX) {
            body.remove(&["model"]);
            let in_header = headers.get(HEADER).and_then(|version| version.to_str().ok());
            let version = in_body.as_deref().or(in_header.filter(|version| *version != FIRST));
            body.set(&[MEMBER], &quote(version.unwrap_or(FIRST_ON_VERTEX)));
        } else if let Some(version) = in_body.filter(|_| !is_invoke(uri.path())) {
            body.remove(&[MEMBER]);
            let version =
                HeaderValue::try_from(&version).ok().filter(|_| version != FIRST_ON_VERTEX);
            headers.entry(HEADER).or_insert(version.unwrap_or(HeaderValue::from_static(FIRST)));
        }
    }
}

impl ReadAnswer for Anthropic {
    fn decode<'a>(&self, json: Json<'a>, _: bool, answer: &mut Answer) -> Decoded<'a> {
        let [kind, index, delta] = json.pick(["type", "index", "delta"]);
        match kind.name() {
            b"content_block_delta" => read_delta(delta, index, answer),
            b"content_block_start" => read_block(json.get("content_block"), index.u64(), answer),
            b"content_block_stop" => answer.close_block(),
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

    fn splice(&self) -> Box<dyn Splice> {
        Box::<AnthropicSplice>::default()
    }
}

impl Turns for Anthropic {
    fn native_turn(&self, frames: Frames<'_>, _: &Reply) -> Vec<String> {
        // Each block, with the pieces of its input.
        let mut blocks = Vec::<(Draft, String)>::new();
        let mut places = HashMap::new();
        frames(&mut |json| {
            let [index, start, delta] = json.pick(["index", "content_block", "delta"]);
            let given = json.get("message").or(json).get("content").items().chain([start]);
            blocks.extend(
                given.filter(|block| block.is_object()).map(|b| (Draft::of(b), String::new())),
            );
            if start.is_object() {
                places.insert(index.u64(), blocks.len() - 1);
            }
            let Some((block, input)) = places.get(&index.u64()).map(|&at| &mut blocks[at]) else {
                return;
            };
            match delta.get("type").name() {
                b"input_json_delta" => *input += &delta.get("partial_json").text(),
                b"citations_delta" => {
                    block.append("citations", &list([delta.get("citation").source()]))
                }
                b"" => {}
                _ => block.merge(delta, &["type", "estimated_tokens"]),
            }
        });
        for (block, input) in blocks.iter_mut().filter(|(_, input)| !input.is_empty()) {
            block.set("input", as_object(input));
        }
        // The API refuses an empty text block.
        blocks.retain(|(block, _)| block.get("text") != r#""""#);
        turn_of("assistant", "content", blocks.into_iter().map(|(block, _)| block).collect())
    }

    fn tool_result(&self, (call, result): &ToolResult<'_>) -> String {
        let (Ok(text) | Err(text)) = result;
        let id = quote(call.id());
        let text = quote(text);
        let is_error = result.is_err();
        let toolset = call.namespace().map(|name| format!(r#""toolset_name":{},"#, quote(name)));
        let toolset = toolset.unwrap_or_default();
        format!(
            r#"{{"type":"tool_result","tool_use_id":{id},{toolset}"content":{text},"is_error":{is_error}}}"#
        )
    }

    fn results_key(&self) -> Option<&'static str> {
        Some("content")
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
            answer.tool_call(Fragment { id, name, namespace, ..Fragment::piece(key, arguments) });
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
            answer.tool_call(Fragment::piece(index.u64(), delta.get("partial_json")));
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

#[derive(Default)]
struct AnthropicSplice {
    /// How many blocks the caller has seen start. Only the last can be open.
    blocks: u64,
    open: Option<Block>,
    closing_delta: Option<Patch>,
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

    fn start(&mut self, open: Block, block: &str, out: &mut Output) {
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
                self.open = Some(if is_text(json) { Block::Text } else { Block::Other });
            }
            b"content_block_stop" => self.open = None,
            _ => {}
        }
    }

    fn obstacle(&self) -> Option<&'static str> {
        (self.open == Some(Block::Other)).then_some(OPEN_REASONING)
    }

    fn text(&mut self, text: &str, out: &mut Output) {
        if self.open != Some(Block::Text) {
            self.start(Block::Text, r#"{"type":"text","text":""}"#, out);
        }
        self.delta(&format!(r#"{{"type":"text_delta","text":{}}}"#, quote(text)), out);
    }

    fn carry(&mut self, json: Json<'_>, out: &mut Output) {
        let carrying = self.open == Some(Block::Other);
        match json.get("type").name() {
            b"content_block_start" if !is_text(json) => {
                self.start(Block::Other, &json.get("content_block").source(), out);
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

// Messages is served by Anthropic, Foundry, Bedrock and Vertex, each at its own path.

const ON_VERTEX: &str = "/publishers/anthropic/models/";
const HEADER: &str = "anthropic-version";
const MEMBER: &str = "anthropic_version";
/// The first API version has another name on Vertex. Later ones have the same name everywhere.
const FIRST: &str = "2023-06-01";
const FIRST_ON_VERTEX: &str = "vertex-2023-10-16";

fn is_invoke(path: &str) -> bool {
    matches!(bedrock::operation(path), Some("invoke" | "invoke-with-response-stream"))
}
