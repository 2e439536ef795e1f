//! The repairs for one target, and the body that they make.

use std::collections::BTreeSet;

use super::{
    conversation::{Conversation, Turn},
    pieces::{
        Kind, PLACEHOLDER, Piece, SIGNATURE_IN_CHAT, SIGNATURES, is_geminis_call, is_thinking,
        thinking_in,
    },
};
use crate::wire::{
    Dialect,
    json::{
        Json,
        patch::{Changes, Patch},
    },
    turn_kind::{TurnKind, is_assistant, parts},
};

#[derive(Clone, Default)]
pub(crate) struct Repairs {
    /// The keys of the pieces that are changed.
    pub(super) changed: BTreeSet<u64>,
    /// The kinds of those pieces.
    pub(super) kinds: BTreeSet<Kind>,
    /// Thinking is off while the tool turn that is open has none.
    pub(super) stops_thinking: bool,
    pub(super) signs_calls: bool,
    pub(super) pads_reasoning: bool,
    /// The token limit's name in the request, and its new one.
    pub(super) token_limit: Option<[&'static str; 2]>,
}

impl Repairs {
    /// The body as the target gets it. It is made in one pass over the turns.
    pub(crate) fn apply(&self, conversation: &Conversation<'_>) -> Vec<u8> {
        let dialect = conversation.dialect;
        // With room for what a repair adds, since growing would double it.
        let mut body = Vec::with_capacity(conversation.body.len() + conversation.body.len() / 8);
        let mut previous = TurnKind::System;
        let mut has_thinking = true;
        conversation.each_turn(
            |kind| self.kinds.contains(&kind),
            |turn| {
                if self.removes(&turn) {
                    return;
                }
                let Turn { json, kind, pieces, .. } = turn;
                let leads = kind == TurnKind::Assistant && previous != kind;
                let mut changes = Changes::default();
                let mut lost_reasoning = false;
                for piece in pieces.into_iter().filter(|piece| self.changes(piece)) {
                    lost_reasoning |= piece.kind == Kind::Reasoning;
                    changes.put(piece.value, piece.new);
                }
                if self.pads_reasoning {
                    pad_reasoning(json, dialect, lost_reasoning, leads, &mut changes);
                }
                if self.signs_calls {
                    sign_calls(json, dialect, leads, &mut changes);
                }
                if leads {
                    has_thinking = !lost_reasoning && thinking_in(json).next().is_some();
                }
                body.extend((!body.is_empty()).then_some(b','));
                changes.write(json.bytes(), &mut body);
                previous = kind;
            },
        );

        let mut settings = Patch(conversation.settings());
        if self.stops_thinking && previous == TurnKind::ToolResult && !has_thinking {
            stop_thinking(&mut settings);
        }
        if let Some(names) = self.token_limit {
            rename_token_limit(&mut settings, names);
        }
        let closing = settings.read(|root| root.get(dialect.wire().turns_key()).span().end - 1);
        let (before, after) = settings.0.split_at(closing.unwrap_or_default());
        body.splice(..0, before.iter().copied());
        body.extend_from_slice(after);
        body
    }

    pub(super) fn changes(&self, piece: &Piece<'_>) -> bool {
        self.changed.contains(&piece.key)
    }

    /// Whether `turn` is not sent at all, since it is only reasoning.
    pub(super) fn removes(&self, turn: &Turn<'_>) -> bool {
        turn.pieces
            .iter()
            .any(|piece| piece.value.span() == turn.json.span() && self.changes(piece))
    }
}

// The repairs that add something, or change a setting.

/// Gives a turn of the model's a blank in place of reasoning that it lacks or has `lost`. DeepSeek
/// refuses an empty one. The turn `leads` if it begins a run of the model's items.
fn pad_reasoning(turn: Json<'_>, dialect: Dialect, lost: bool, leads: bool, changes: &mut Changes) {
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
fn sign_calls(turn: Json<'_>, dialect: Dialect, leads: bool, changes: &mut Changes) {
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
pub(super) fn has_valid_thinking(settings: Json<'_>) -> bool {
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

fn stop_thinking(settings: &mut Patch) {
    settings.edit(|root, changes| {
        changes.remove(thinking(root)?);
        // This edit is refused without thinking.
        let edits = root.at(&["context_management", "edits"]).items();
        let clearing = edits.filter(|edit| edit.get("type").name().starts_with(b"clear_thinking"));
        clearing.for_each(|edit| changes.remove(edit));
        Some(())
    });
}

fn rename_token_limit(settings: &mut Patch, [old, new]: [&str; 2]) {
    settings.edit(|root, changes| {
        changes.remove(root.get(old));
        changes.set(root, &[new], &root.get(new).or(root.get(old)).u64()?.to_string())
    });
}
