//! Gives tool calls ids that any provider takes, in the call and in its result.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    base::text,
    wire::{
        Dialect,
        json::{
            Json,
            patch::{Change, Patch},
            quote,
        },
        turn_kind::parts,
    },
};

/// Where the id stands in a turn, in each dialect.
const PLACES: [&[&str]; 12] = [
    &["id"],
    &["tool_calls", "*", "id"],
    &["tool_call_id"],
    &["call_id"],
    &["content", "*", "id"],
    &["content", "*", "call_id"],
    &["content", "*", "tool_use_id"],
    &["content", "*", "caller", "tool_id"],
    &["content", "*", "toolUse", "toolUseId"],
    &["content", "*", "toolResult", "toolUseId"],
    &["parts", "*", "functionCall", "id"],
    &["parts", "*", "functionResponse", "id"],
];

/// The id of each call that a turn makes, and the prefix that a new one must have. A result whose
/// call the server keeps is not among them, and so keeps its id.
pub(super) fn of_calls(turn: Json<'_>, dialect: Dialect) -> Vec<(String, &'static str)> {
    let in_parts = parts(turn).chain([turn]).map(|part| match part.get("type").name() {
        b"server_tool_use" => (part.get("id"), "srvtoolu_"),
        b"mcp_tool_use" => (part.get("id"), "mcptoolu_"),
        b"tool_use" => (part.get("id"), ""),
        // In Responses, `id` names the item and not the call.
        kind if kind.ends_with(b"_call") && dialect == Dialect::Responses => {
            (part.get("call_id"), "")
        }
        kind if kind.ends_with(b"_call") => (part.get("id"), ""),
        _ => (part.at(&["toolUse", "toolUseId"]).or(part.at(&["functionCall", "id"])), ""),
    });
    let ids = turn.get("tool_calls").items().map(|call| (call.get("id"), "")).chain(in_parts);
    ids.filter(|(id, _)| id.is_set()).map(|(id, prefix)| (id.text().into(), prefix)).collect()
}

pub(super) fn rename(body: &mut Patch, dialect: Dialect, ids: &BTreeSet<String>) {
    // Some servers give each turn's first call the same id, so the latest call of that id counts.
    let new_ids = RefCell::new(BTreeMap::<String, String>::new());
    body.change(&[dialect.wire().turns_key(), "*"], |turn| {
        let mut new_ids = new_ids.borrow_mut();
        for (id, prefix) in of_calls(turn, dialect).into_iter().filter(|(id, _)| ids.contains(id)) {
            let new = prefix.to_owned() + &new_id(new_ids.get(&id).unwrap_or(&id));
            new_ids.insert(id, new);
        }
        let renamed = |id: Json<'_>| {
            new_ids.get(&*id.text()).map_or(Change::Keep, |new| Change::To(quote(new)))
        };
        Change::by(turn, |turn| PLACES.iter().for_each(|place| turn.change(place, renamed)))
    });
}

/// Nine letters and digits, which is all that Mistral takes. A hash keeps apart ids that begin alike.
fn new_id(id: &str) -> String {
    let hash = text::hash(None, id.as_bytes());
    (0..9).filter_map(|place| char::from_digit((hash / 36u64.pow(place) % 36) as u32, 36)).collect()
}
