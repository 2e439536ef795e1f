//! Google's Interactions.

use std::collections::BTreeMap;

use http::HeaderMap;

use super::{
    Offer,
    draft::{Draft, Frames, ToolResult, as_object, list},
    jobs::{Background, Decoded, Paths, ReadAnswer, Requests, Turns, WriteStream},
};
use crate::wire::{
    FinishReason, Reply, Role,
    answer::{Answer, Block, Fragment, total},
    classify::has_error,
    framing::Output,
    json::{Json, quote},
    late_error::LateError,
};

pub(super) struct Interactions;

impl Requests for Interactions {
    fn serves(&self, path: &str, body: Json<'_>) -> bool {
        // Many other APIs have that path.
        path.ends_with("/interactions") && body.get("model").or(body.get("agent")).exists()
    }

    fn turns_key(&self) -> &'static str {
        "input"
    }

    fn token_limits(&self) -> Paths {
        &[&["generation_config", "max_output_tokens"]]
    }

    fn stop_sequences(&self) -> Paths {
        &[&["generation_config", "stop_sequences"]]
    }

    fn is_constrained(&self, body: Json<'_>) -> bool {
        body.get("response_format").is_set()
    }

    fn background(&self) -> Background {
        Background::NotRejoined
    }

    fn turn(&self, role: Role, text: &str) -> String {
        let kind = if role == Role::Assistant { "model_output" } else { "user_input" };
        format!(r#"{{"type":"{kind}","content":[{}]}}"#, self.text_part(text))
    }

    /// The input may be a text, one piece of content, or a list of such pieces.
    fn as_turns(&self, input: Json<'_>) -> Option<String> {
        let is_content = |piece: Json<'_>| {
            matches!(
                piece.get("type").name(),
                b"text" | b"image" | b"audio" | b"video" | b"document"
            )
        };
        let said = |content: &str| format!(r#"{{"type":"user_input","content":{content}}}"#);
        match input.source() {
            _ if input.is_string() => Some(self.turn(Role::User, &input.text())),
            piece if is_content(input) => Some(said(&format!("[{piece}]"))),
            pieces if is_content(input.first()) => Some(said(&pieces)),
            step => input.is_object().then(|| step.into()),
        }
    }
}

impl WriteStream for Interactions {
    fn filler(&self, _: &HeaderMap, out: &mut Output) {
        out.verbatim("\n");
    }

    fn error_event(&self, error: &LateError, out: &mut Output) {
        let code = quote(&error.code);
        let message = &error.message;
        out.named(
            "error",
            format!(r#"{{"event_type":"error","error":{{"code":{code},"message":{message}}}}}"#),
        );
    }
}

// An answer is a list of steps. An earlier revision of the API called them outputs, or content.

impl ReadAnswer for Interactions {
    fn decode<'a>(&self, json: Json<'a>, _: bool, answer: &mut Answer) -> Decoded<'a> {
        let [kind, index, delta] = json.pick(["event_type", "index", "delta"]);
        match kind.name() {
            b"step.delta" | b"content.delta" => read(delta, index.u64(), answer),
            b"step.start" if has_error(json.at(&["step", "error"])) => {
                return Decoded::Error(json.get("step"));
            }
            b"step.start" => read(json.get("step"), index.u64(), answer),
            b"step.stop" | b"content.stop" => {
                count(json.get("usage"), answer);
                answer.block = Block::Text;
                answer.block_open = false;
            }
            b"interaction.created" | b"interaction.start" | b"content.start" => {}
            b"interaction.status_update"
                if matches!(json.get("status").name(), b"in_progress" | b"queued" | b"idle") => {}
            b"interaction.status_update" => return finish(json, answer),
            b"interaction.completed" | b"interaction.complete" => {
                return read_whole(json.get("interaction"), answer);
            }
            b"error" => return Decoded::Error(json),
            b"" if is_an_interaction(json) => {
                let decoded = read_whole(json, answer);
                answer.end();
                return decoded;
            }
            _ => return Decoded::Unknown,
        }
        Decoded::Known
    }

    fn ends_with_done(&self, answer: &Answer) -> bool {
        answer.is_finished()
    }

    fn identity<'a>(&self, json: Json<'a>) -> [Json<'a>; 2] {
        json.get("interaction").or(json).pick(["id", "model"])
    }
}

fn is_an_interaction(json: Json<'_>) -> bool {
    let [object, id, status] = json.pick(["object", "id", "status"]);
    object.name() == b"interaction" || id.is_set() && status.is_string() || steps(json).is_array()
}

fn steps(interaction: Json<'_>) -> Json<'_> {
    interaction.get("steps").or(interaction.get("outputs"))
}

/// Reads a plain body, or the interaction in a stream's last event.
fn read_whole<'a>(interaction: Json<'a>, answer: &mut Answer) -> Decoded<'a> {
    if let Some(failed) = steps(interaction).items().find(|step| has_error(step.get("error"))) {
        return Decoded::Error(failed);
    } else if !answer.has_output() {
        for (index, step) in steps(interaction).items().enumerate() {
            read(step, Some(index as u64), answer);
        }
    }
    answer.finish_as(FinishReason::Stop);
    finish(interaction, answer)
}

fn finish<'a>(interaction: Json<'a>, answer: &mut Answer) -> Decoded<'a> {
    let [status, usage, errors] = interaction.pick(["status", "usage", "errors"]);
    count(usage, answer);
    match status.name() {
        b"failed" if errors.or(interaction.get("error")).is_set() => {
            return Decoded::Error(interaction);
        }
        b"requires_action" => answer.finish_as(FinishReason::ToolCalls),
        b"requires_continuation" | b"idle" => answer.finish_as(FinishReason::Pending),
        b"incomplete" => answer.finish_as(FinishReason::TokenLimit),
        _ => answer.finish(status),
    }
    Decoded::Known
}

/// Reads a step, a piece of its content or a delta.
fn read(piece: Json<'_>, key: Option<u64>, answer: &mut Answer) {
    let [kind, text] = piece.pick(["type", "text"]);
    match kind.name() {
        b"text" => answer.text(text),
        b"model_output" => {
            piece.get("content").items().for_each(|content| read(content, key, answer))
        }
        b"thought" | b"thought_summary" | b"thought_signature" => {
            answer.hidden_reasoning(piece.get("signature").is_set());
            let summary = piece.get("summary").items().chain([piece.get("content")]);
            summary.for_each(|content| answer.reasoning(content.get("text")));
        }
        b"function_call" => {
            let [id, name, arguments] = piece.pick(["id", "name", "arguments"]);
            // In a stream, `{}` only holds the place of the arguments.
            let arguments =
                if arguments.is_set() || !answer.streamed { arguments } else { Json::default() };
            answer.tool_call(Fragment { key, ..Fragment::start(id, name, arguments) });
            answer.block = Block::Tool;
        }
        b"arguments_delta" if answer.block != Block::Other => {
            answer.tool_call(Fragment::piece(key, piece.get("arguments")));
        }
        b"" | b"user_input" | b"system_input" | b"function_result" => {}
        kind if kind.ends_with(b"annotation_delta") => answer.marks.progress = true,
        b"arguments_delta" => answer.harmless_other(),
        _ => {
            answer.other_named(kind);
            answer.block = Block::Other;
        }
    }
}

fn count(usage: Json<'_>, answer: &mut Answer) {
    let input = usage.pick(["total_input_tokens", "total_tool_use_tokens"]);
    let output @ [_, thoughts] = usage.pick(["total_output_tokens", "total_thought_tokens"]);
    answer.count(total(input), total(output));
    answer.count_parts([usage.get("total_cached_tokens"), Json::default(), thoughts]);
}

impl Turns for Interactions {
    fn native_turn(&self, frames: Frames<'_>, _: &Reply) -> Vec<String> {
        let mut streamed = BTreeMap::<_, Step>::new();
        let mut whole = Vec::new();
        frames(&mut |json| {
            let [index, start, delta] = json.pick(["index", "step", "delta"]);
            if start.is_object() {
                streamed.insert(index.u64(), Step::of(start));
            } else if let Some(step) = streamed.get_mut(&index.u64()).filter(|_| delta.is_object())
            {
                step.add(delta);
            }
            let steps = json.get("interaction").or(json).get("steps").items();
            let is_the_models = |step: &Json<'_>| !step.get("type").name().ends_with(b"_input");
            whole.extend(steps.filter(is_the_models).map(|step| step.source().into_owned()));
        });
        if streamed.is_empty() { whole } else { streamed.into_values().map(Step::finish).collect() }
    }

    fn tool_result(&self, (call, result): &ToolResult<'_>) -> String {
        let (Ok(text) | Err(text)) = result;
        let is_error = result.is_err();
        let [id, name, text] = [call.id(), call.name(), text].map(quote);
        format!(
            r#"{{"type":"function_result","call_id":{id},"name":{name},"result":{text},"is_error":{is_error}}}"#
        )
    }

    fn offer(&self, body: Json<'_>) -> Offer {
        let mut offer = Offer::default();
        offer.add_all(body.get("tools"));
        let has_more = |tool: Json<'_>| tool.get("type").name() == b"computer_use";
        offer.is_partial |= body.get("tools").items().any(has_more)
            || body.has_any(["agent", "previous_interaction_id", "cached_content"]);
        let choice = body.at(&["generation_config", "tool_choice"]);
        let [mode, names] = choice.get("allowed_tools").pick(["mode", "tools"]);
        offer.must_call = mode.or(choice).name() == b"any";
        if names.is_set() || mode.or(choice).name() == b"none" {
            offer.allow(names.items());
        }
        offer
    }
}

/// A step that grows by deltas.
struct Step {
    members: Draft,
    /// The content of a step, or the summary of a thought.
    content: Vec<Draft>,
    arguments: String,
}

impl Step {
    fn of(start: Json<'_>) -> Self {
        let content =
            start.get("content").or(start.get("summary")).items().map(Draft::of).collect();
        Self { members: Draft::of(start), content, arguments: String::new() }
    }

    fn add(&mut self, delta: Json<'_>) {
        let kind = delta.get("type").name();
        let piece = delta.get("content").or(delta);
        let is_text = matches!(piece.get("type").name(), b"text" | b"text_annotation_delta");
        match (
            kind,
            self.content.last_mut().filter(|last| is_text && last.get("type") == r#""text""#),
        ) {
            (_, Some(text)) => text.merge(piece, &["type"]),
            (b"arguments_delta", _) => self.arguments += &delta.get("arguments").text(),
            (b"thought_summary", _) => self.content.push(Draft::of(piece)),
            (kind, _) if kind.ends_with(b"annotation_delta") => {}
            _ if self.members.get("type") == r#""model_output""# => {
                self.content.push(Draft::of(delta))
            }
            _ => self.members.merge(delta, &["type"]),
        }
    }

    fn finish(mut self) -> String {
        if !self.content.is_empty() {
            let key =
                if self.members.get("type") == r#""thought""# { "summary" } else { "content" };
            self.members.set(key, list(self.content));
        }
        if !self.arguments.is_empty() {
            self.members.set("arguments", as_object(&self.arguments));
        }
        self.members.to_string()
    }
}
