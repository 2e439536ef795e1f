//! The repairs that add something, or change a setting.

use super::pieces::{PLACEHOLDER, SIGNATURE_IN_CHAT, SIGNATURES, is_geminis_call, is_thinking};
use crate::wire::{
    Dialect,
    json::{
        Json,
        patch::{Changes, Patch},
    },
    turn_kind::{is_assistant, parts},
};

/// Gives a turn of the model's a blank in place of reasoning that it lacks or has `lost`. DeepSeek
/// refuses an empty one. The turn `leads` if it begins a run of the model's items.
pub(super) fn pad(
    turn: Json<'_>,
    dialect: Dialect,
    lost: bool,
    leads: bool,
    changes: &mut Changes,
) {
    const BLOCK: &str = r#"{"type":"thinking","thinking":" ","signature":""}"#;
    const CONTENT: &str = r#"[{"type":"reasoning_text","text":" "}]"#;
    let [kind, content, reasoning] = turn.pick(["type", "content", "reasoning_content"]);
    match dialect {
        Dialect::Responses if kind.name() == b"reasoning" && content.is_set() => {}
        Dialect::Responses if kind.name() == b"reasoning" => {
            _ = changes.set(turn, &["content"], CONTENT)
        }
        Dialect::Responses if leads => {
            changes.insert(
                turn,
                &format!(r#"{{"type":"reasoning","summary":[],"content":{CONTENT}}}"#),
            );
        }
        _ if !is_assistant(turn) => {}
        Dialect::Chat if lost || !reasoning.is_set() => {
            changes.remove(reasoning);
            changes.push(turn, r#""reasoning_content":" ""#);
        }
        Dialect::Anthropic if content.is_string() => {
            changes.put(
                content,
                Some(format!(r#"[{BLOCK},{{"type":"text","text":{}}}]"#, content.source())),
            );
        }
        Dialect::Anthropic if content.is_set() && (lost || !parts(turn).any(is_thinking)) => {
            changes.insert(content.first(), BLOCK);
        }
        _ => {}
    }
}

/// Gives Google's placeholder to a turn of the model's that has no thought signature. Gemini signs
/// only a turn's first call.
pub(super) fn sign(turn: Json<'_>, dialect: Dialect, leads: bool, changes: &mut Changes) {
    let (signed, place) = match parts(turn).find(|part| is_geminis_call(*part)) {
        Some(call) if call.get(SIGNATURES[1]).is_set() => return,
        Some(call) => (call, &SIGNATURES[..1]),
        None if turn.get("type").name() == b"thought" => (turn, &["signature"][..]),
        None if dialect == Dialect::Interactions && leads => {
            return changes
                .insert(turn, &format!(r#"{{"type":"thought","signature":{PLACEHOLDER}}}"#));
        }
        None => (turn.get("tool_calls").first(), &SIGNATURE_IN_CHAT[..]),
    };
    if !signed.at(place).is_set() {
        changes.set(signed, place, PLACEHOLDER);
    }
}

/// Claude's setting for thinking on a budget, which needs the thinking of an open tool turn back.
fn thinking(settings: Json<'_>) -> Option<Json<'_>> {
    let on_bedrock =
        settings.get("additionalModelRequestFields").pick(["thinking", "reasoning_config"]);
    on_bedrock
        .into_iter()
        .chain([settings.get("thinking")])
        .find(|one| one.get("type").name() == b"enabled")
}

/// Whether thinking is on, with settings that allow it. If they do not, turning it off would hide the
/// caller's mistake.
pub(super) fn thinks_rightly(settings: Json<'_>) -> bool {
    let budget = thinking(settings).and_then(|thinking| thinking.get("budget_tokens").u64());
    let sampling = settings.get("inferenceConfig").or(settings);
    let number =
        |keys| sampling.pick::<2>(keys).iter().find_map(|one| one.source().parse::<f64>().ok());
    let choice = settings.at(&["toolConfig", "toolChoice"]).or(settings.get("tool_choice"));
    budget.is_some_and(|budget| {
        budget >= 1024 && Some(budget as f64) < number(["max_tokens", "maxTokens"])
    }) && number(["temperature"; 2]).is_none_or(|temperature| temperature == 1.0)
        && number(["top_p", "topP"]).is_none_or(|top| top >= 0.95)
        && number(["top_k", "topK"]).is_none()
        && (!choice.exists()
            || choice.get("auto").exists()
            || matches!(choice.get("type").name(), b"auto" | b"none"))
}

pub(super) fn stop_thinking(settings: &mut Patch) {
    settings.edit(|root, changes| {
        changes.remove(thinking(root)?);
        // This edit is refused without thinking.
        let edits = root.at(&["context_management", "edits"]).items();
        let clearing = edits.filter(|edit| edit.get("type").name().starts_with(b"clear_thinking"));
        clearing.for_each(|edit| changes.remove(edit));
        Some(())
    });
}

pub(super) fn rename_token_limit(settings: &mut Patch, [old, new]: [&str; 2]) {
    settings.edit(|root, changes| {
        changes.remove(root.get(old));
        changes.set(root, &[new], &root.get(new).or(root.get(old)).u64()?.to_string())
    });
}
