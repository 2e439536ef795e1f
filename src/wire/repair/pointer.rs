//! Finds what a refusal points at, by the paths and ids in it and not by its words.

use memchr::memmem;

use crate::wire::{classify::Refusal, json::Json, turn_kind::parts};

pub(super) enum Pointer<'a> {
    /// A turn, and the part of it that is meant. That is the whole turn if no part is named.
    Inside {
        turn: Json<'a>,
        part: Json<'a>,
    },
    /// A field that no repair changes.
    Outside,
    Nowhere,
}

/// `body` is as it was sent, and has its conversation under `key`.
pub(super) fn find<'a>(refusal: &Refusal, body: Json<'a>, key: &str) -> Pointer<'a> {
    let turns = body.get(key);
    let text = format!("{} {}", refusal.field, refusal.said);
    let inside = by_path(&text, turns, key).or_else(|| by_id(&text, turns));
    let in_field = names(&refusal.field).next();
    // The setting `thinking` is the one field outside the turns that a repair changes.
    let is_outside = |root: &str| root != key && root != "thinking" && !has_string(turns, root);
    match inside {
        Some((turn, part)) => Pointer::Inside { turn, part },
        None if in_field.is_some_and(|root| root != key && body.get(root).exists()) => {
            Pointer::Outside
        }
        None if in_field == Some(key) => Pointer::Nowhere,
        None if fields(&refusal.said, body).any(is_outside) => Pointer::Outside,
        None => Pointer::Nowhere,
    }
}

/// The runs of letters, digits and underscores.
pub(super) fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|name| !name.is_empty())
}

/// Follows a path such as `messages.1.content.0` or `input[3]`, past any step that is only a type.
fn by_path<'a>(text: &str, turns: Json<'a>, key: &str) -> Option<(Json<'a>, Json<'a>)> {
    let steps: Vec<_> = names(text).collect();
    let item = |list: Json<'a>, step: &str| list.items().nth(step.parse().ok()?);
    let (at, turn) = (steps.windows(2).enumerate())
        .find_map(|(at, pair)| Some((at, item(turns, pair[1]).filter(|_| pair[0] == key)?)))?;
    let mut part = turn;
    for pair in steps[at + 2..].windows(2).take(8) {
        let list = part.get(pair[0]).or(part.at(&["toolResult", pair[0]]));
        part = item(list, pair[1]).unwrap_or(part);
    }
    Some((turn, part))
}

fn by_id<'a>(text: &str, turns: Json<'a>) -> Option<(Json<'a>, Json<'a>)> {
    let words: Vec<_> =
        text.split([' ', '\'', '"', '`', ',', '\\']).map(|w| w.trim_end_matches('.')).collect();
    // A short id could match an ordinary word by chance.
    let is_named = |id: &Json<'_>| id.name().len() > 3 && words.contains(&&*id.text());
    turns.items().find_map(|turn| {
        let mut places = parts(turn).chain(turn.get("tool_calls").items()).chain([turn]);
        Some((turn, places.find(|part| part.pick(["id", "call_id"]).iter().any(is_named))?))
    })
}

/// The first step of each path in `text`, and each name there that is written as a field of `body`.
fn fields<'t>(text: &'t str, body: Json<'_>) -> impl Iterator<Item = &'t str> {
    text.split_whitespace().enumerate().filter_map(move |(place, word)| {
        let mut steps = names(word);
        let root = steps.next()?;
        let next = steps.next();
        let is_a_name = root.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        let has_an_index =
            next.is_some_and(|step| step.parse::<u32>().is_ok()) && !word.contains('-');
        let stands_out = place == 0
            || root.contains('_')
            || word.starts_with(['\'', '"', '`'])
            || word.ends_with(':');
        match next.filter(|next| body.at(&[root, next]).exists()) {
            // Such as `thinking.budget_tokens`, whose first step is a name in the conversation too.
            Some(next) => Some(next),
            None => {
                (is_a_name && has_an_index || stands_out && body.get(root).exists()).then_some(root)
            }
        }
    })
}

fn has_string(json: Json<'_>, string: &str) -> bool {
    memmem::find(json.bytes(), format!("\"{string}\"").as_bytes()).is_some()
}
