//! Puts a note in place of attachments.

use std::{cell::Cell, collections::BTreeSet};

use crate::{
    base::text,
    wire::{
        json::{
            Json,
            patch::{Change, Patch},
            quote,
        },
        turn_kind::{TurnKind, parts},
    },
};

const NOTE: &str = "[An attachment was left out here, since the model's provider refused it.]";

/// Where a turn has attachments of its own.
const OWN: [&[&str]; 3] = [&["content", "*"], &["parts", "*"], &["images", "*"]];
/// Where the result of a tool has them.
const IN_RESULTS: [&[&str]; 6] = [
    &["content", "*", "content", "*"],
    &["content", "*", "toolResult", "content", "*"],
    &["content", "*", "result", "*"],
    &["parts", "*", "functionResponse", "parts", "*"],
    &["output", "*"],
    &["result", "*"],
];

/// Calls `change` with each attachment that may go, its kind and the number of its turn.
pub(super) fn each(body: &mut Patch, key: &str, change: impl Fn(Json<'_>, &str, usize) -> bool) {
    let kinds = body.read(|root| root.get(key).items().map(TurnKind::of).collect::<Vec<_>>());
    let kinds = kinds.unwrap_or_default();
    let end = kinds.iter().rposition(|kind| *kind == TurnKind::User).map_or(0, |last| last + 1);
    let start =
        kinds[..end].iter().rposition(|kind| *kind != TurnKind::User).map_or(0, |at| at + 1);
    let next = Cell::new(0);
    body.change(&[key, "*"], |turn| {
        let number = next.replace(next.get() + 1);
        // The user may also have written beside a later result.
        let has_words =
            turn.get("role").name() == b"user" && parts(turn).any(|part| part.get("text").is_set());
        let is_the_users_latest = (start..end).contains(&number) || number >= end && has_words;
        let places = OWN.iter().filter(|_| !is_the_users_latest).chain(&IN_RESULTS);
        Change::by(turn, |turn| {
            for place in places {
                let takes_no_text =
                    place.contains(&"images") || place.contains(&"functionResponse");
                let was_changed = Cell::new(false);
                turn.change(place, |part| {
                    let kind =
                        kind(part).or_else(|| place.contains(&"images").then(|| "image".into()));
                    if !kind.is_some_and(|kind| change(part, &kind, number)) {
                        return Change::Keep;
                    }
                    was_changed.set(true);
                    if takes_no_text { Change::Remove } else { Change::To(note_for(part)) }
                });
                if takes_no_text && was_changed.get() {
                    turn.change(&["content"], |said| {
                        Change::To(quote(&format!("{}\n{NOTE}", said.text())))
                    });
                }
            }
        })
    });
}

/// Replaces the attachments that have these `hashes`.
pub(super) fn leave_out(body: &mut Patch, key: &str, hashes: &BTreeSet<u64>) {
    each(body, key, |part, _, _| hashes.contains(&text::hash(None, part.bytes())));
}

/// What the dialect calls a part, if that is an attachment.
fn kind(part: Json<'_>) -> Option<String> {
    const KINDS: &[&str] = &[
        "image",
        "audio",
        "video",
        "file",
        "document",
        "inlineData",
        "inline_data",
        "fileData",
        "file_data",
    ];
    let by_key = || KINDS.iter().find(|key| part.get(key).is_object()).map(|key| (*key).to_owned());
    let name = Some(part.get("type").text().into_owned())
        .filter(|name| !name.is_empty())
        .or_else(by_key)?;
    let is_text = matches!(part.at(&["source", "type"]).name(), b"text" | b"content");
    let plain = name.trim_start_matches("input_").trim_end_matches("_url");
    (KINDS.contains(&plain) && !is_text).then_some(name)
}

fn note_for(part: Json<'_>) -> String {
    let kind = match part.get("type").name() {
        b"" => "",
        b"input_image" | b"input_file" => r#""type":"input_text","#,
        _ => r#""type":"text","#,
    };
    format!(r#"{{{kind}"text":{}}}"#, quote(NOTE))
}
