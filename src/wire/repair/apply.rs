//! The repairs for one target, and the body that they make.

use std::collections::BTreeSet;

use super::{
    conversation::{Conversation, Turn},
    cures,
    pieces::{Kind, Piece, thinking_in},
};
use crate::wire::{
    json::patch::{Changes, Patch},
    turn_kind::TurnKind,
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
                    cures::pad(json, dialect, lost_reasoning, leads, &mut changes);
                }
                if self.signs_calls {
                    cures::sign(json, dialect, leads, &mut changes);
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
            cures::stop_thinking(&mut settings);
        }
        if let Some(names) = self.token_limit {
            cures::rename_token_limit(&mut settings, names);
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
