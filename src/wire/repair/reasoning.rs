//! Takes reasoning out of a turn, or puts a placeholder in, in whichever dialect's form it stands there.

use std::cell::Cell;

use crate::wire::{
    Dialect,
    json::{
        Json,
        patch::{Change, Patch},
    },
    turn_kind::{TurnKind, is_assistant, is_tool_result, parts},
};

/// What Google takes in place of a thought signature that it did not issue.
const PLACEHOLDER: &str = r#""skip_thought_signature_validator""#;
const SIGNATURES: [&str; 2] = ["thoughtSignature", "thought_signature"];
const SIGNATURE_IN_CHAT: [&str; 3] = ["extra_content", "google", "thought_signature"];

/// Claude's, in Messages or Converse, or a thought of Gemini's.
fn is_thinking(part: Json<'_>) -> bool {
    matches!(part.get("type").name(), b"thinking" | b"redacted_thinking" | b"thought")
        || part.get("reasoningContent").exists()
        || part.get("thought").bool() == Some(true)
}

pub(in crate::wire) fn without_thinking(turn: Json<'_>) -> Change {
    if !parts(turn).any(is_thinking) {
        Change::Keep
    } else if parts(turn).all(is_thinking) && !turn.get("tool_calls").is_set() {
        Change::Remove
    } else {
        Change::by(turn, |turn| {
            for list in ["content", "parts"] {
                turn.change(&[list, "*"], |part| Change::remove_if(is_thinking(part)));
            }
        })
    }
}

/// A turn without its reasoning, and without any id that a server would ask for that reasoning by.
pub(super) fn without_any(turn: Json<'_>, dialect: Dialect) -> Change {
    const FIELDS: &str = "reasoning reasoning_content reasoning_text reasoning_details reasoning_opaque \
        thinking thinking_blocks extra_content signature";
    let is_a_reference = turn.members().all(|(key, _)| matches!(key.name(), b"id" | b"type"));
    let has_an_optional_id = match turn.get("type").name() {
        b"reasoning" | b"thought" => return Change::Remove,
        _ if is_a_reference => return Change::remove_if(turn.get("id").name().starts_with(b"rs_")),
        _ if TurnKind::of(turn) == TurnKind::System => return Change::Keep,
        // These keep their id, since another item refers to it.
        b"mcp_approval_request" | b"local_shell_call_output" => false,
        _ => dialect == Dialect::Responses || is_assistant(turn),
    };
    let Some(kept) = without_thinking(turn).apply_to(turn) else { return Change::Remove };
    let mut kept = Patch(kept.into_bytes());
    for field in FIELDS.split(' ').chain(has_an_optional_id.then_some("id")) {
        kept.remove(&[field]);
    }
    let signatures = [&["tool_calls", "*"][..], &SIGNATURE_IN_CHAT].concat();
    kept.change(&signatures, |_| Change::To(PLACEHOLDER.into()));
    kept.change(&["parts", "*"], without_signature);
    Change::by(turn, |turn| *turn = kept)
}

/// Gives each of the model's turns a blank in place of reasoning that it lacks. DeepSeek refuses an
/// empty one.
pub(super) fn pad(body: &mut Patch, dialect: Dialect) {
    const BLOCK: &str = r#"{"type":"thinking","thinking":" ","signature":""}"#;
    const CONTENT: &str = r#"[{"type":"reasoning_text","text":" "}]"#;
    let key = dialect.wire().turns_key();
    if dialect == Dialect::Responses {
        return lead_with(body, key, ("reasoning", "content", CONTENT), r#""summary":[],"#);
    }
    body.change(&[key, "*"], |turn| match dialect {
        _ if !is_assistant(turn) => Change::Keep,
        Dialect::Chat if !turn.get("reasoning_content").is_set() => {
            Change::by(turn, |turn| _ = turn.set(&["reasoning_content"], r#"" ""#))
        }
        Dialect::Anthropic if !parts(turn).any(|part| part.get("thinking").is_set()) => {
            let content = turn.get("content");
            let text = content
                .is_string()
                .then(|| format!(r#"{{"type":"text","text":{}}}"#, content.source()));
            let blocks = parts(turn)
                .filter(|part| !is_thinking(*part))
                .map(|part| part.source().into_owned());
            let blocks: Vec<_> = [BLOCK.to_owned()].into_iter().chain(text).chain(blocks).collect();
            Change::by(turn, |turn| _ = turn.set(&["content"], &format!("[{}]", blocks.join(","))))
        }
        _ => Change::Keep,
    });
}

/// Gives Google's placeholder to each of the model's turns that has no thought signature.
pub(super) fn sign(body: &mut Patch, dialect: Dialect) {
    let key = dialect.wire().turns_key();
    match dialect {
        Dialect::Interactions => lead_with(body, key, ("thought", "signature", PLACEHOLDER), ""),
        _ => body.change(&[key, "*"], |turn| Change::by(turn, sign_first_call)),
    }
}

/// Makes each run of the model's items begin with one of `kind` that has `field`. A new one also has
/// the `other` members.
fn lead_with(body: &mut Patch, key: &str, (kind, field, value): (&str, &str, &str), other: &str) {
    let is_in_a_run = Cell::new(false);
    body.change(&[key, "*"], |item| {
        let is_the_models = TurnKind::of(item) == TurnKind::Assistant;
        let is_first = !is_in_a_run.replace(is_the_models) && is_the_models;
        match item.get("type").name() == kind.as_bytes() {
            true if !item.get(field).is_set() => {
                Change::by(item, |item| _ = item.set(&[field], value))
            }
            false if is_first => Change::To(format!(
                r#"{{"type":"{kind}",{other}"{field}":{value}}},{}"#,
                item.source()
            )),
            _ => Change::Keep,
        }
    });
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
        Change::by(part, |part| part.remove(&[name]))
    }
}

fn is_call(part: Json<'_>) -> bool {
    part.get("functionCall").or(part.get("function_call")).exists()
}

/// Gemini signs only the first call of a turn.
fn sign_first_call(turn: &mut Patch) {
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
    let before = body.0.len();
    let on_a_budget = |setting: Json<'_>| setting.get("type").name() == b"enabled";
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
