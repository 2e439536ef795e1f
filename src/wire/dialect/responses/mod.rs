//! OpenAI's Responses.

pub(super) mod job;
mod splice;

use http::HeaderMap;
use memchr::memmem;

use super::{
    Offer,
    draft::{Frames, ToolResult, as_text},
    jobs::{Background, Decoded, Paths, ReadAnswer, Requests, Splice, Turns, WriteStream},
};
use crate::wire::{
    ErrorKind, FinishReason, Reply, Role,
    answer::{Answer, Fragment, Part},
    classify::has_error,
    framing::Output,
    json::{Index, Json, quote},
    late_error::{LateError, Position},
};

pub(super) struct Responses;

impl Requests for Responses {
    fn serves(&self, path: &str, _: Json<'_>) -> bool {
        path.ends_with("/responses")
    }

    fn turns_key(&self) -> &'static str {
        "input"
    }

    fn token_limits(&self) -> Paths {
        &[&["max_output_tokens"]]
    }

    fn wants_nothing(&self, body: Json<'_>) -> bool {
        let prewarm = body.at(&["prompt_cache_options", "prewarm"]).or(body.get("prewarm"));
        prewarm.is_set() || body.get("generate").bool() == Some(false)
    }

    fn is_constrained(&self, body: Json<'_>) -> bool {
        !matches!(body.at(&["text", "format", "type"]).name(), b"" | b"text")
    }

    fn background(&self) -> Background {
        Background::Rejoined
    }

    fn turn(&self, role: Role, text: &str) -> String {
        // llama.cpp needs the `type`.
        format!(r#"{{"type":"message","role":"{}","content":{}}}"#, role.name(), quote(text))
    }

    fn text_part(&self, text: &str) -> String {
        format!(r#"{{"type":"output_text","text":{}}}"#, quote(text))
    }

    fn as_turns(&self, conversation: Json<'_>) -> Option<String> {
        match conversation.is_string() {
            true => Some(self.turn(Role::User, &conversation.text())),
            false => (!conversation.exists()).then(String::new),
        }
    }
}

impl ReadAnswer for Responses {
    fn decode<'a>(&self, json: Json<'a>, _: bool, answer: &mut Answer) -> Decoded<'a> {
        let [kind, delta] = json.pick(["type", "delta"]);
        let Some(kind) = kind.name().strip_prefix(b"response.") else {
            let plain = json.get("object").name() == b"response" || json.get("output").is_array();
            let plain =
                plain && json.pick(["output", "status", "error"]).iter().any(|x| x.exists());
            return if plain { read_response(json, answer) } else { Decoded::Unknown };
        };
        let key = || json.get("output_index").u64();
        match kind {
            b"output_text.delta" => answer.text(delta),
            b"refusal.delta" => answer.refusal(delta),
            b"function_call_arguments.delta" | b"custom_tool_call_input.delta" => {
                answer.tool_call(Fragment::piece(key(), delta));
            }
            b"function_call_arguments.done" | b"custom_tool_call_input.done" => {
                let arguments = json.get("arguments").or(json.get("input"));
                // Without an index, it is not known to be the latest call's.
                if let key @ Some(_) = key() {
                    let piece = Fragment::piece(key, arguments);
                    answer.tool_call(Fragment { part: Part::Recap, ..piece });
                }
            }
            b"output_item.added" => read_item(json.get("item"), key(), Part::Start, answer),
            b"output_item.done" => {
                read_item(json.get("item"), key(), Part::Recap, answer);
                answer.block_open = false;
            }
            b"completed" | b"incomplete" | b"done" => {
                return read_response(json.get("response"), answer);
            }
            b"failed" => {
                count(json.get("response"), answer);
                return Decoded::Error(json.get("response").or(json));
            }
            b"error" => return Decoded::Error(json),
            b"created" | b"queued" | b"in_progress" => {}
            _ if kind.starts_with(b"reasoning") || is_reasoning_part(json) => {
                answer.hidden_reasoning(!delta.exists());
                answer.reasoning(delta);
            }
            _ if delta.is_string() && delta.is_blank() => {}
            b"audio.delta" | b"audio.transcript.delta" => answer.other(),
            // Whatever else happens to an item shows that the model is at work.
            _ => {
                answer.marks.progress = json.get("item_id").or(json.get("output_index")).exists();
                answer.may_have_acted |= kind.starts_with(b"mcp_call");
            }
        }
        Decoded::Known
    }

    fn identity<'a>(&self, json: Json<'a>) -> [Json<'a>; 2] {
        json.get("response").or(json).pick(["id", "model"])
    }
}

impl WriteStream for Responses {
    /// Codex counts only events, and OpenAI's SDKs raise on one that comes before the first.
    fn filler(&self, request: &HeaderMap, out: &mut Output) {
        match request.get("originator") {
            Some(name) if name.as_bytes().starts_with(b"codex") => out.typed("keepalive", ""),
            _ => out.verbatim(": keep-alive\n"),
        }
    }

    fn follow(&self, events: &[u8], position: &mut Position) {
        let after = |at: usize, key: &[u8]| events[at + key.len()..].trim_ascii_start();
        let mut index = Index::default();
        // Inside a string these keys' quotes would be escaped, so no text can pass for them.
        let (number, response) = (br#""sequence_number":"#, br#""response":"#);
        if let Some(rest) = memmem::rfind(events, number).map(|at| after(at, number)) {
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let last = str::from_utf8(&rest[..digits]).ok().and_then(|n| n.parse::<u64>().ok());
            position.next_number = last.map_or(position.next_number, |last| last.saturating_add(1));
        }
        if position.response.is_none()
            && let Some(rest) = memmem::find(events, response).map(|at| after(at, response))
            && index.parse_prefix(rest).is_some()
        {
            let names = |key: &[u8], value: Json<'_>| {
                matches!(key, b"id" | b"created_at" | b"model")
                    && value.is_set()
                    && value.bytes().len() < 512
            };
            position.response = Some(index.root(rest).members_source(names).into());
        }
    }

    /// The API documents the members of `error` at the top, and its SDK looks for them under
    /// `error`. Codex reads only `response.failed`.
    fn error_event(&self, error: &LateError, out: &mut Output) {
        let LateError { message, position: Position { next_number: number, response }, .. } = error;
        let (code, members) = (quote(&error.code), error.members());
        let at_the_top = format!(r#""code":{code},"message":{message},"param":null"#);
        out.typed(
            "error",
            &format!(r#","sequence_number":{number},{at_the_top},"error":{{{members}}}"#),
        );

        // The SDKs' types list this event's codes, so a kind of our own cannot be one.
        let code = match error.kind {
            _ if error.has_acted => r#""invalid_prompt""#,
            kind if error.code == kind.as_str() && kind != ErrorKind::InvalidRequest => {
                r#""server_error""#
            }
            _ => &code,
        };
        // Those types also require these members, which the stream may not have had yet.
        let mut named = response.as_deref().unwrap_or_default().to_owned();
        for (key, absent) in
            [("id", r#""resp_failed""#), ("created_at", "0"), ("model", r#""unknown""#)]
        {
            if !named.contains(&format!(r#""{key}":"#)) {
                named += &format!(r#""{key}":{absent},"#);
            }
        }
        let rest = r#""object":"response","status":"failed","output":[],"tools":[],"tool_choice":"auto","parallel_tool_calls":true"#;
        let failed = format!(r#"{named}{rest},"error":{{"code":{code},"message":{message}}}"#);
        let number = number.saturating_add(1);
        out.typed(
            "response.failed",
            &format!(r#","sequence_number":{number},"response":{{{failed}}}"#),
        );
    }

    fn splice(&self) -> Box<dyn Splice> {
        Box::<splice::ResponsesSplice>::default()
    }
}

impl Turns for Responses {
    fn native_turn(&self, frames: Frames<'_>, reply: &Reply) -> Vec<String> {
        // Some servers leave the output items out of the last event, and some send no other.
        let mut done = Vec::new();
        let mut last = Vec::new();
        frames(&mut |json| {
            let [kind, index, item] = json.pick(["type", "output_index", "item"]);
            if kind.name() == b"response.output_item.done" && item.is_object() {
                done.push((index.u64(), item.source().into_owned()));
            }
            let output = json.get("response").or(json).get("output");
            if output.is_array() {
                last = output.items().map(|item| item.source().into_owned()).collect();
            }
        });
        done.sort_by_key(|(index, _)| *index);
        if done.len() > last.len() {
            done.into_iter().map(|(_, item)| item).collect()
        } else if last.is_empty() && !reply.text().is_empty() {
            // A server may send deltas and no item.
            vec![self.turn(Role::Assistant, reply.text())]
        } else {
            last
        }
    }

    fn tool_result(&self, (call, result): &ToolResult<'_>) -> String {
        let kind = if call.free_form { "custom_tool_call" } else { "function_call" };
        let id = quote(call.id());
        let output = quote(&as_text(result));
        format!(r#"{{"type":"{kind}_output","call_id":{id},"output":{output}}}"#)
    }

    fn offer(&self, body: Json<'_>) -> Offer {
        let mut offer = Offer::read(body);
        for tools in body.get("input").items().map(|item| item.get("tools")) {
            offer.add_all(tools.get("add").or(tools.get("replace")).or(tools));
        }
        offer.is_partial |= body.has_any(["prompt", "previous_response_id", "conversation"]);
        offer
    }
}

fn is_reasoning_part(json: Json<'_>) -> bool {
    json.at(&["part", "type"]).name() == b"reasoning_text"
}

/// Reads a plain body, or the response in a stream's last event.
fn read_response<'a>(response: Json<'a>, answer: &mut Answer) -> Decoded<'a> {
    let [status, error, output] = response.pick(["status", "error", "output"]);
    count(response, answer);
    if has_error(error) || status.name() == b"failed" {
        return Decoded::Error(response);
    }
    // Content counts as new only if the stream had none of its kind. A tool call's final form
    // always counts.
    let had = (answer.has_text, answer.has_reasoning, answer.has_output());
    for (index, item) in output.items().enumerate() {
        let kind = item.get("type").name();
        if !had.2
            || matches!(kind, b"function_call" | b"custom_tool_call")
            || kind == b"message" && !had.0
        {
            answer.has_text = had.0;
            answer.has_reasoning = had.1;
            read_item(item, Some(index as u64), Part::Last, answer);
        }
    }
    answer.finish_as(FinishReason::Stop);
    answer.finish(response.at(&["incomplete_details", "reason"]).or(status));
    answer.end();
    Decoded::Known
}

/// Reads an output item. One that is `done` repeats its content, which is used only if the server
/// sent no deltas.
fn read_item(item: Json<'_>, key: Option<u64>, part: Part, answer: &mut Answer) {
    let done = part != Part::Start;
    let [kind, content] = item.pick(["type", "content"]);
    match kind.name() {
        b"message" if done && !answer.has_text => {
            for part in content.items() {
                match part.get("type").name() {
                    b"output_text" | b"text" => answer.text(part.get("text")),
                    b"refusal" => answer.refusal(part.get("refusal")),
                    _ => answer.other(),
                }
            }
        }
        b"message" => {}
        b"reasoning" => {
            if done && !answer.has_reasoning {
                let parts = item.get("summary").items().chain(content.items());
                parts.for_each(|part| answer.reasoning(part.get("text")));
            }
            answer.hidden_reasoning(true);
        }
        kind @ (b"function_call" | b"custom_tool_call") => {
            let [id, name, arguments, input] = item.pick(["call_id", "name", "arguments", "input"]);
            let arguments = if done { arguments.or(input) } else { Json::default() };
            let free_form = kind == b"custom_tool_call";
            answer.marks.tool |= part != Part::Last;
            let namespace = item.get("namespace");
            answer.tool_call(Fragment { key, id, name, namespace, arguments, free_form, part });
        }
        // The caller runs these too, though they are not function calls.
        b"computer_call" | b"local_shell_call" | b"shell_call" | b"apply_patch_call" => {
            answer.harmless_other();
            answer.marks.tool = true;
            answer.marks.visible = false;
            // A shell may also be the provider's.
            answer.may_have_acted |= kind.name() == b"shell_call";
        }
        // Bookkeeping: lists of tools, notes, and a summary of the conversation that may be all there is.
        b"current_time_reminder" | b"reasoning_deadline" | b"configuration_update" => {}
        kind if kind.ends_with(b"_tools") => {}
        b"compaction" => (answer.marks.progress, answer.has_other_output) = (true, true),
        _ => answer.other_named(kind),
    }
}

fn count(response: Json<'_>, answer: &mut Answer) {
    let usage = response.get("usage");
    answer.count(usage.get("input_tokens").u64(), usage.get("output_tokens").u64());
    let [cached, written] =
        usage.get("input_tokens_details").pick(["cached_tokens", "cache_write_tokens"]);
    answer.count_parts([cached, written, usage.at(&["output_tokens_details", "reasoning_tokens"])]);
}
