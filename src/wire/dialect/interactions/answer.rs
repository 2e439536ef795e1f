//! An answer is a list of steps. An earlier revision of the API called them outputs, or content.

use super::Interactions;
use crate::wire::{
    FinishReason,
    answer::{Answer, Block, Fragment, Part, total},
    classify::has_error,
    dialect::jobs::{Decoded, ReadAnswer},
    json::Json,
};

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

pub(super) fn steps(interaction: Json<'_>) -> Json<'_> {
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
            answer.tool_call(Fragment {
                key,
                id,
                name,
                arguments,
                part: Part::Start,
                ..Fragment::default()
            });
            answer.block = Block::Tool;
        }
        b"arguments_delta" if answer.block != Block::Other => {
            answer.tool_call(Fragment {
                key,
                arguments: piece.get("arguments"),
                ..Fragment::default()
            });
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
