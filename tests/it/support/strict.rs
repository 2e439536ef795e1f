//! A provider that reads each request as strictly as the real ones, and signs its reasoning.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;

/// What a turn holds, in any dialect.
#[derive(Default, Debug)]
pub struct Said {
    pub role: String,
    pub texts: Vec<String>,
    pub calls: Vec<String>,
    pub results: Vec<String>,
    /// Who signed each piece of its reasoning.
    pub signers: Vec<String>,
    pub begins_with_reasoning: bool,
}

pub fn turns(dialect: Dialect, body: &Value) -> Vec<Said> {
    let key = match dialect {
        Dialect::Responses | Dialect::Interactions => "input",
        Dialect::Gemini => "contents",
        _ => "messages",
    };
    body[key].as_array().unwrap().iter().map(|turn| read(dialect, turn)).collect()
}

fn read(dialect: Dialect, turn: &Value) -> Said {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let role = match turn["role"].as_str().or(turn["type"].as_str()).unwrap() {
        "model" | "model_output" | "reasoning" | "thought" | "function_call" => "assistant",
        "function_call_output" | "function_result" => "tool",
        "user_input" => "user",
        role => role,
    };
    let mut said = Said {
        role: role.into(),
        texts: text(&turn["content"]).into_iter().collect(),
        ..Said::default()
    };
    for (place, part) in list(&turn["content"]).iter().chain(&list(&turn["parts"])).enumerate() {
        let signatures = [
            &part["signature"],
            &part["thoughtSignature"],
            &part["reasoningContent"]["reasoningText"]["signature"],
        ];
        let signer = signatures.into_iter().find_map(text);
        said.begins_with_reasoning |= place == 0 && signer.is_some();
        said.signers.extend(signer);
        said.texts.extend(text(&part["text"]).filter(|_| part["thought"].is_null()));
        said.calls.extend(
            [&part["id"], &part["toolUse"]["toolUseId"], &part["functionCall"]["name"]]
                .into_iter()
                .find_map(text),
        );
        let results = [
            &part["tool_use_id"],
            &part["toolResult"]["toolUseId"],
            &part["functionResponse"]["name"],
        ];
        said.results.extend(results.into_iter().find_map(text));
    }
    let name_of_a_call = if dialect == Dialect::Ollama { "/function/name" } else { "/id" };
    said.calls.extend(
        list(&turn["tool_calls"]).iter().filter_map(|call| text(call.pointer(name_of_a_call)?)),
    );
    said.results.extend(text(&turn["tool_name"]).or(text(&turn["tool_call_id"])));
    if role == "tool" { &mut said.results } else { &mut said.calls }.extend(
        text(&turn["call_id"]).or(text(&turn["id"]).filter(|_| turn["type"] == "function_call")),
    );
    said.signers.extend(text(&turn["encrypted_content"]).or(text(&turn["signature"])));
    said
}

/// A fault in the order of the turns, which no repair may be needed for.
pub fn disorder(dialect: Dialect, body: &Value) -> Option<String> {
    let turns = turns(dialect, body);
    let mut open = BTreeSet::new();
    for (place, turn) in turns.iter().enumerate() {
        let joins_calls = matches!(dialect, Dialect::Responses | Dialect::Interactions)
            && turn.role == "assistant";
        if let Some(orphan) = turn.results.iter().find(|id| !open.remove(*id)) {
            return Some(format!("turn {place} has a result without its call: {orphan}"));
        } else if !open.is_empty() && turn.role != "tool" && !joins_calls {
            return Some(format!("turn {place} comes before the results of {open:?}"));
        } else if turn.texts.is_empty()
            && turn.calls.is_empty()
            && turn.results.is_empty()
            && !joins_calls
        {
            return Some(format!("turn {place} is empty"));
        } else if dialect == Dialect::Anthropic
            && turn.role == "system"
            && turns.get(place + 1).is_some_and(|next| next.role != "assistant")
        {
            return Some(format!("the system turn {place} is not followed by the assistant"));
        }
        open.extend(turn.calls.iter().cloned());
    }
    (!open.is_empty()).then(|| format!("{open:?} have no results"))
}

/// What `issuer` says to another provider's habits, in the words that users have reported.
pub fn refusal(dialect: Dialect, body: &Value, issuer: &str) -> Option<Turn> {
    let turns = turns(dialect, body);
    let is_foreign = |signer: &String| {
        !signer.starts_with(issuer) && signer != "skip_thought_signature_validator"
    };
    let has_foreign = turns.iter().flat_map(|turn| &turn.signers).any(is_foreign);
    let latest = turns.iter().rfind(|turn| turn.role == "assistant");
    let thinking =
        body.get("thinking").unwrap_or(&body["additionalModelRequestFields"]["thinking"]);
    let lacks_thinking = thinking["type"] == "enabled"
        && !turns.last().unwrap().results.is_empty()
        && !latest.unwrap().begins_with_reasoning;
    let items = body["input"].as_array().map_or(&[][..], Vec::as_slice);
    let lost_its_reasoning = |item: &Value| {
        let step = item["id"].as_str().and_then(|id| id.strip_prefix("fc_"));
        step.is_some_and(|step| !items.iter().any(|other| other["id"] == format!("rs_{step}")))
    };
    let messages = body["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let mut has_content = messages
        .iter()
        .filter(|turn| turn["role"] == "assistant")
        .map(|turn| turn["reasoning_content"].is_string());
    let words = match dialect {
        Dialect::Anthropic | Dialect::Converse if has_foreign => {
            "messages.1.content.0: Invalid `signature` in `thinking` block"
        }
        Dialect::Anthropic | Dialect::Converse if lacks_thinking => {
            "When `thinking` is enabled, a final `assistant` message must start with a thinking block."
        }
        Dialect::Responses if has_foreign => {
            "The encrypted content for item rs_1 could not be verified."
        }
        Dialect::Responses if items.iter().any(lost_its_reasoning) => {
            "Item 'fc_1' of type 'function_call' was provided without its required 'reasoning' item: 'rs_1'."
        }
        Dialect::Gemini | Dialect::Interactions if has_foreign => "Corrupted thought signature.",
        Dialect::Gemini
            if turns.iter().any(|turn| !turn.calls.is_empty() && turn.signers.is_empty()) =>
        {
            "Function call is missing a thought_signature in functionCall parts."
        }
        Dialect::Chat if issuer == "backup" && has_content.clone().any(|has| !has) => {
            "The `reasoning_content` in the thinking mode must be passed back to the API."
        }
        Dialect::Chat if issuer != "backup" && has_content.any(|has| has) => {
            "'messages.1' : for 'role:assistant' property 'reasoning_content' is unsupported"
        }
        Dialect::Chat
            if issuer != "backup"
                && turns.iter().flat_map(|turn| &turn.calls).any(|id| id.len() > 40) =>
        {
            "Invalid 'messages[1].tool_calls[0].id': string too long. Expected a string with maximum length 40."
        }
        _ => return None,
    };
    Some(super::body(400, json!({"error": {"type": "invalid_request_error", "message": words}})))
}

/// A plain answer to `request` that calls `tool`, with the reasoning of `issuer`. No two have one `number`.
pub fn answer(dialect: Dialect, request: &Value, issuer: &str, tool: &str, number: usize) -> Turn {
    let (signature, said) = (format!("{issuer}-{number}"), format!("SAID{number}."));
    let id = format!("call_{number}{}", "x".repeat(if issuer == "backup" { 50 } else { 0 }));
    let thinks = request["thinking"].is_object()
        || request["additionalModelRequestFields"]["thinking"].is_object();
    let blocks = |all: [Value; 3]| all[usize::from(!thinks)..].to_vec();
    let answer = match dialect {
        Dialect::Anthropic => {
            json!({"type": "message", "stop_reason": "tool_use", "content": blocks([
            json!({"type": "thinking", "thinking": "Hm.", "signature": signature}),
            json!({"type": "text", "text": said}),
            json!({"type": "tool_use", "id": id, "name": tool, "input": {}})])})
        }
        Dialect::Converse => {
            json!({"stopReason": "tool_use", "output": {"message": {"content": blocks([
            json!({"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": signature}}}),
            json!({"text": said}),
            json!({"toolUse": {"toolUseId": id, "name": tool, "input": {}}})])}}})
        }
        Dialect::Responses => json!({"status": "completed", "output": [
            {"type": "reasoning", "id": format!("rs_{number}"), "summary": [], "encrypted_content": signature},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": said}]},
            {"type": "function_call", "id": format!("fc_{number}"), "call_id": id, "name": tool, "arguments": "{}"}]}),
        Dialect::Gemini => json!({"candidates": [{"finishReason": "STOP", "content": {"parts": [
            {"text": said}, {"functionCall": {"name": tool, "args": {}}, "thoughtSignature": signature}]}}]}),
        Dialect::Interactions => json!({"status": "requires_action", "steps": [
            {"type": "thought", "signature": signature},
            {"type": "model_output", "content": [{"type": "text", "text": said}]},
            {"type": "function_call", "id": id, "name": tool, "arguments": {}}]}),
        Dialect::Chat => {
            let call = json!({"id": id, "type": "function", "function": {"name": tool, "arguments": "{}"}});
            let mut message = json!({"role": "assistant", "content": said, "tool_calls": [call]});
            if issuer == "backup" {
                message["reasoning_content"] = "Hm.".into();
            }
            json!({"choices": [{"finish_reason": "tool_calls", "message": message}]})
        }
        _ => return Turn::answer(said).tool_call(tool, "{}"),
    };
    body(200, answer)
}
