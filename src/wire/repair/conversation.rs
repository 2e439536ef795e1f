//! A request's turns, read one at a time, so that no index of a whole conversation is held.

use std::{collections::HashMap, ops::Range};

use super::pieces::{self, Kind, Piece};
use crate::wire::{
    Dialect,
    json::{Index, Json},
    request::Profile,
    turn_kind::TurnKind,
};

pub(crate) struct Conversation<'a> {
    pub(super) body: &'a [u8],
    pub(super) dialect: Dialect,
    /// Where the turns stand in `body`, inside their brackets.
    pub(super) turns: Range<usize>,
}

pub(super) struct Turn<'a> {
    pub(super) json: Json<'a>,
    pub(super) number: usize,
    /// Where it begins in the body.
    pub(super) start: usize,
    pub(super) kind: TurnKind,
    pub(super) pieces: Vec<Piece<'a>>,
}

impl<'a> Conversation<'a> {
    /// `None` unless `body` has a list of turns.
    pub(crate) fn new(body: &'a [u8], profile: &Profile) -> Option<Self> {
        let list = Some(profile.turns.clone()).filter(|list| !list.is_empty())?;
        Some(Self {
            body,
            dialect: profile.shape?,
            turns: list.start as usize + 1..list.end as usize - 1,
        })
    }

    /// The body without its turns.
    pub(super) fn settings(&self) -> Vec<u8> {
        [&self.body[..self.turns.start], &self.body[self.turns.end..]].concat()
    }

    /// Each turn comes with its pieces of the kinds that are `wanted`.
    pub(super) fn each_turn(&self, wanted: impl Fn(Kind) -> bool, mut visit: impl FnMut(Turn<'_>)) {
        let mut index = Index::default();
        let mut renamed = HashMap::new();
        let mut rest = self.body[self.turns.clone()].trim_ascii_start();
        for number in 0.. {
            let Some(length) = index.parse_prefix(rest) else { return };
            let json = index.root(&rest[..length]);
            let kind = TurnKind::of(json);
            let mut pieces = pieces::reasoning(json, kind, self.dialect);
            if wanted(Kind::CallId) {
                pieces::call_ids(json, self.dialect, &mut renamed, &mut pieces);
            }
            if wanted(Kind::Field) {
                pieces::fields(json, kind, &mut pieces);
            }
            if wanted(Kind::Attachment) {
                pieces::attachments(json, None, number, &mut pieces);
            }
            visit(Turn { json, number, start: self.turns.end - rest.len(), kind, pieces });
            rest =
                rest[length..].trim_ascii_start().get(1..).unwrap_or_default().trim_ascii_start();
        }
    }
}
