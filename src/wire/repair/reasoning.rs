//! Takes reasoning out of a turn, in whichever dialect's form it stands there.

use crate::wire::{
    json::{
        Json,
        patch::{Change, Patch},
    },
    turn_kind::{is_assistant, is_tool_result, parts},
};

/// What Google takes in place of a thought signature that it did not issue.
const PLACEHOLDER: &str = r#""skip_thought_signature_validator""#;
const SIGNATURES: [&str; 2] = ["thoughtSignature", "thought_signature"];
const SIGNATURE_IN_CHAT: [&str; 3] = ["extra_content", "google", "thought_signature"];

/// Claude's, in Messages or Converse.
fn is_thinking(part: Json<'_>) -> bool {
    matches!(part.get("type").name(), b"thinking" | b"redacted_thinking")
        || part.get("reasoningContent").exists()
}

pub(in crate::wire) fn without_thinking(turn: Json<'_>) -> Change {
    if !parts(turn).any(is_thinking) {
        Change::Keep
    } else if parts(turn).all(is_thinking) && !turn.get("tool_calls").is_set() {
        Change::Remove
    } else {
        Change::by(turn, |turn| {
            turn.change(&["content", "*"], |part| Change::remove_if(is_thinking(part)))
        })
    }
}

pub(super) fn without_any(turn: Json<'_>) -> Change {
    match turn.get("type").name() {
        b"reasoning" | b"thought" => Change::Remove,
        b"function_call" if !turn.get("call_id").exists() => Change::Keep,
        // The server would ask for the reasoning item that came with this id.
        b"message" | b"function_call" | b"custom_tool_call" => {
            Change::by(turn, |item| item.remove(|root| root, "id"))
        }
        _ if !is_assistant(turn) => Change::Keep,
        _ if parts(turn).any(is_thinking) => without_thinking(turn),
        _ => Change::by(turn, |turn| {
            for field in
                ["reasoning_details", "thinking_blocks", "reasoning_opaque", "extra_content", "id"]
            {
                turn.remove(|root| root, field);
            }
            turn.change(&[&["tool_calls", "*"][..], &SIGNATURE_IN_CHAT].concat(), |_| {
                Change::To(PLACEHOLDER.into())
            });
            turn.change(&["parts", "*"], without_signature);
        }),
    }
}

/// For one of Gemini's parts.
fn without_signature(part: Json<'_>) -> Change {
    let Some(name) = SIGNATURES.into_iter().find(|name| part.get(name).exists()) else {
        return Change::Keep;
    };
    if is_call(part) {
        Change::by(part, |part| _ = part.set(&[name], PLACEHOLDER))
    } else if part.members().all(|(key, value)| key.name() == name.as_bytes() || !value.is_set()) {
        Change::Remove
    } else {
        Change::by(part, |part| part.remove(|root| root, name))
    }
}

fn is_call(part: Json<'_>) -> bool {
    part.get("functionCall").or(part.get("function_call")).exists()
}

/// Gemini signs only the first call of a turn.
pub(super) fn sign_first_call(turn: &mut Patch) {
    fn first_call(turn: Json<'_>) -> Json<'_> {
        parts(turn).find(|part| is_call(*part)).unwrap_or(turn.get("tool_calls").first())
    }
    let signed = turn.read(|turn| {
        let call = first_call(turn);
        let signatures = call.pick(SIGNATURES).into_iter().chain([call.at(&SIGNATURE_IN_CHAT)]);
        let place = if is_call(call) { &SIGNATURES[..1] } else { &SIGNATURE_IN_CHAT };
        let is_unsigned = call.is_object() && !signatures.into_iter().any(Json::is_set);
        is_unsigned
            .then(|| Change::by(call, |call| _ = call.set(place, PLACEHOLDER)).apply_to(call))?
    });
    signed.flatten().and_then(|call| turn.replace(first_call, &call));
}

/// Turns off Claude's thinking if the tool turn that it must go on with does not begin with any.
pub(super) fn stop_thinking(body: &mut Patch, turns_key: &str) {
    let lacks_it = |root: Json<'_>| {
        let turns: Vec<_> = root.get(turns_key).items().collect();
        let latest = turns.iter().rfind(|turn| is_assistant(**turn));
        turns.last().is_some_and(|last| is_tool_result(*last))
            && latest.is_some_and(|turn| !parts(*turn).next().is_some_and(is_thinking))
    };
    if body.read(lacks_it) != Some(true) {
        return;
    }
    let (before, on_a_budget) =
        (body.0.len(), |setting: Json<'_>| setting.get("type").name() == b"enabled");
    let on_bedrock = "additionalModelRequestFields";
    for place in [&["thinking"][..], &[on_bedrock, "thinking"], &[on_bedrock, "reasoning_config"]] {
        body.change(place, |setting| Change::remove_if(on_a_budget(setting)));
    }
    if body.0.len() < before {
        // This edit is refused without thinking.
        let clears_thinking =
            |edit: Json<'_>| edit.get("type").name().starts_with(b"clear_thinking");
        body.change(&["context_management", "edits", "*"], |edit| {
            Change::remove_if(clears_thinking(edit))
        });
    }
}
