//! Renames the id of a tool call, in the call and in its result.

use std::collections::BTreeSet;

use crate::{
    base::text,
    wire::{
        json::{Json, patch::Change, quote},
        turn_kind::parts,
    },
};

/// Where the id stands in a turn, in each dialect.
const PLACES: [&[&str]; 10] = [
    &["id"],
    &["tool_calls", "*", "id"],
    &["tool_call_id"],
    &["call_id"],
    &["content", "*", "id"],
    &["content", "*", "tool_use_id"],
    &["content", "*", "toolUse", "toolUseId"],
    &["content", "*", "toolResult", "toolUseId"],
    &["parts", "*", "functionCall", "id"],
    &["parts", "*", "functionResponse", "id"],
];

/// The ids of the calls that a turn makes. A result whose call the server keeps must keep its id.
pub(super) fn of_calls(turn: Json<'_>) -> impl Iterator<Item = String> {
    let in_parts = parts(turn).map(|part| match part.get("type").name() {
        b"tool_use" => part.get("id"),
        _ => part.at(&["toolUse", "toolUseId"]).or(part.at(&["functionCall", "id"])),
    });
    let is_a_call = turn.get("type").name().ends_with(b"_call");
    let ids = turn.get("tool_calls").items().map(|call| call.get("id")).chain(in_parts);
    ids.chain(is_a_call.then(|| turn.get("call_id").or(turn.get("id"))))
        .filter(|id| id.is_set())
        .map(|id| id.text().into())
}

pub(super) fn rename(turn: Json<'_>, ids: &BTreeSet<String>) -> Change {
    let renamed = |id: Json<'_>| match ids.get(&*id.text()) {
        Some(id) => Change::To(quote(&new_id(id))),
        None => Change::Keep,
    };
    Change::by(turn, |turn| PLACES.iter().for_each(|place| turn.change(place, renamed)))
}

/// Nine letters and digits, which is all that Mistral takes. A hash keeps apart ids that begin alike.
fn new_id(id: &str) -> String {
    let hash = text::hash(None, id.as_bytes());
    (0..9).filter_map(|place| char::from_digit((hash / 36u64.pow(place) % 36) as u32, 36)).collect()
}
