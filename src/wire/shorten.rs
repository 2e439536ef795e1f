//! Drops the oldest parts of a conversation that can go without breaking it.

use std::collections::BTreeMap;

use super::{
    Dialect,
    json::{Index, Json, patch::Patch},
    repair::thinking_in,
    turn_kind::{self, TurnKind},
};

/// About `bytes` of the turns that can go, by their places.
pub(crate) fn oldest_turns(body: &[u8], dialect: Dialect, bytes: usize) -> BTreeMap<usize, String> {
    let mut index = Index::default();
    let body = index.parse(body).unwrap_or_default();
    let turns: Vec<_> = body.get(dialect.wire().turns_key()).items().collect();
    let kinds: Vec<_> = turns.iter().copied().map(TurnKind::of).collect();
    let mut oldest = BTreeMap::new();
    let mut freed = 0;
    for group in droppable(&turns, &kinds) {
        // Anthropic takes a system turn only before an assistant's.
        let kept_kind = |place| (!oldest.contains_key(&place)).then(|| kinds[place]);
        let before = || (0..group[0]).rev().find_map(kept_kind);
        let after = (group[group.len() - 1] + 1..kinds.len()).find_map(kept_kind);
        if dialect == Dialect::Anthropic
            && after != Some(TurnKind::Assistant)
            && before() == Some(TurnKind::System)
        {
            continue;
        }
        for place in group {
            freed += turns[place].bytes().len();
            oldest.insert(place, turns[place].source().into_owned());
        }
        if freed >= bytes {
            break;
        }
    }
    oldest
}

pub(crate) fn without_turns(
    body: &[u8],
    dialect: Dialect,
    dropped: &BTreeMap<usize, String>,
) -> Option<Vec<u8>> {
    let key = dialect.wire().turns_key();
    let mut patch = Patch(body.to_vec());
    let first_dropped = dropped.keys().next().copied().unwrap_or(usize::MAX);
    patch.edit(|root, changes| {
        // Newer Claude models bind a thinking block to all that came before it. The older ones,
        // which think on a budget, need theirs back.
        let budgets = dialect.wire().thinking_budgets();
        let is_bound = !budgets.is_empty() && !budgets.iter().any(|path| root.at(path).exists());
        for (place, turn) in root.get(key).items().enumerate() {
            if dropped.contains_key(&place) {
                changes.remove(turn);
            } else if is_bound && place > first_dropped {
                thinking_in(turn).for_each(|thinking| changes.remove(thinking));
            }
        }
        Some(())
    })?;
    Some(patch.0)
}

/// Groups of turns, in the order in which they may go. Each is an assistant's turn with what
/// answers it, so roles still alternate and no call loses its result.
fn droppable(turns: &[Json<'_>], kinds: &[TurnKind]) -> Vec<Vec<usize>> {
    use TurnKind::{Assistant, System, ToolResult, User};
    let first_user = kinds.iter().position(|kind| *kind == User).map_or(0, |first| first + 1);
    let last_user = kinds.iter().rposition(|kind| *kind == User);
    // The user's words can share a turn with a tool's result.
    let is_later_instruction = |at: &usize| {
        let has_text = || turn_kind::parts(turns[*at]).any(|part| !part.get("text").is_blank());
        Some(*at) > last_user
            && kinds[*at] == ToolResult
            && turns[*at].get("role").name() != b"tool"
            && has_text()
    };
    let must_stay = |at: &usize| {
        let mut parts = turn_kind::parts(turns[*at]).chain([turns[*at]]);
        parts.any(|part| turn_kind::sets_up(part.get("type").name()))
    };
    let places: Vec<_> = (first_user..kinds.len()).filter(|&at| kinds[at] != System).collect();
    let belong_together = |a: &usize, b: &usize| match (kinds[*a], kinds[*b]) {
        (earlier, Assistant) => earlier == Assistant,
        (earlier, User) => earlier != User,
        _ => true,
    };
    let mut groups = Vec::new();
    let mut last_resort = Vec::new();
    let latest_instruction = places.iter().copied().rfind(is_later_instruction);
    for group in places.chunk_by(belong_together).filter(|group| !group.iter().any(must_stay)) {
        if let Some((_, answer)) = group.split_last().filter(|(end, _)| Some(**end) == last_user) {
            // Without this answer, two of the user's turns stand in a row.
            last_resort.extend((!answer.is_empty()).then(|| answer.to_vec()));
        } else if group.last() == places.last()
            || latest_instruction.is_some_and(|at| group.contains(&at))
        {
            continue;
        } else if group.iter().any(is_later_instruction) {
            last_resort.push(group.to_vec());
        } else {
            groups.push(group.to_vec());
        }
    }
    groups.extend(last_resort);
    groups
}
