//! The ids that an answer shows, and that a later request names.

use http::Uri;

use super::{
    Dialect,
    json::{Index, Json, patch::Patch, quote},
    parser::Frame,
    stored::is_a_reference,
};

const PREVIOUS: [&str; 2] = ["previous_response_id", "previous_interaction_id"];

/// Whether a provider of `dialect` keeps answers, for later requests to name.
pub(crate) fn is_kept_by(dialect: Dialect) -> bool {
    matches!(dialect, Dialect::Responses | Dialect::Interactions)
}

/// Visits the ids in a frame of an answer: its own, and those of its items, containers and files.
pub(crate) fn shown_in(frame: Frame<'_>, visit: &dyn Fn(&str)) {
    each_id(frame.json, |_| true, &mut |id| visit(id));
}

/// What a request may name, the answer that it goes on from first. An item that is given in full is
/// not needed from the store.
pub(crate) fn named_in(uri: &Uri, body: &[u8]) -> Vec<String> {
    let mut index = Index::outline();
    let body = index.parse(body).unwrap_or_default();
    let previous = body.pick(PREVIOUS).into_iter().filter(|id| id.is_set());
    let mut ids: Vec<_> = previous.map(|id| id.text().into()).collect();
    ids.extend(uri.path().split('/').map(str::to_owned));
    each_id(body, is_a_reference, &mut |id| ids.push(id.into()));
    ids
}

/// `has_its_id` says of an object whether its `id` counts.
fn each_id(json: Json<'_>, has_its_id: fn(Json<'_>) -> bool, visit: &mut dyn FnMut(&str)) {
    json.items().for_each(|item| each_id(item, has_its_id, visit));
    for (key, value) in json.members() {
        match key.name() {
            _ if !value.is_string() => each_id(value, has_its_id, visit),
            b"id" if has_its_id(json) => visit(&value.text()),
            b"container" | b"container_id" | b"environment" | b"environment_id" | b"file_id" => {
                visit(&value.text())
            }
            _ => {}
        }
    }
}

/// The same request for the answer `new` in place of `old`.
pub(crate) fn with_id(uri: &Uri, body: &[u8], old: &str, new: &str) -> Option<(Uri, Vec<u8>)> {
    let mut patch = Patch(body.to_vec());
    patch.edit(|root, changes| {
        changes.put(root.pick(PREVIOUS).into_iter().find(|id| id.text() == old)?, Some(quote(new)))
    });
    let target =
        uri.path_and_query()?.as_str().replacen(&format!("s/{old}"), &format!("s/{new}"), 1);
    Some((super::url::with_target(uri, &target)?, patch.0))
}
