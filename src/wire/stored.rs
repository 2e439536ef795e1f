//! Finds what a request names that only one account at one provider has, and the ids that an answer shows.
//!
//! It looks only where the APIs put such names. A tool's schema or arguments may use the same words.

use http::{Uri, request::Parts};

use super::{
    Dialect,
    json::{Index, Json, Key, patch::Patch, quote},
    parser::Frame,
    tools, url,
    words::squeezed,
};
use crate::base::text::is_among;

// The keys are [`squeezed`], since providers take them in either `snake_case` or `camelCase`.
/// Fields of a request that name something stored, or ask for it.
const STORED: &str = "previousresponseid previousinteractionid continuationtoken continuationid \
    fallbackcredittoken mcpservers connectors datasources agent agentid voiceid workspaceid \
    userprofileid environment conversation conversationid thread container cachedcontent \
    promptvariables guardrailconfig amazonbedrockguardrailconfig compaction";
/// Fields that hold turns or their parts, any of which may name a file.
const CONTENT: &str = "messages input content contents requests system systeminstruction image \
    images mask generatecontentrequest";

/// Whether a request must stay with its account. It does if it names a stored response, conversation,
/// file, vector store, container, cache, prompt, voice, agent or guardrail, or has a token or a tool with
/// values of its own. So does one that may make what its caller will come back with: a job, or a
/// compaction, which only that account can decrypt.
pub(crate) fn is_bound_to_its_account(head: &Parts, body: &[u8]) -> bool {
    let mut index = Index::default();
    let body = index.parse(body).unwrap_or_default();
    let names_one = |(key, value): (Key<'_>, Json<'_>)| match squeezed(&key.text()) {
        key if is_among(CONTENT, &key) => is_named_by_part(value),
        key => is_among(STORED, key) && value.is_set(),
    };
    body.members().any(names_one)
        || body.get("background").bool() == Some(true)
        || body.at(&["prompt", "id"]).is_set()
        || body.at(&["extra_body", "google", "cached_content"]).is_set()
        || body.at(&["resumption", "token"]).is_set()
        || tools::belong_to_an_account(body)
        || head.headers.contains_key("x-amzn-bedrock-guardrailidentifier")
        || head.uri.path().trim_end_matches('/').ends_with("/compact")
        || may_compact(body)
        || has_a_custom_voice(body)
}

fn may_compact(body: Json<'_>) -> bool {
    let management = body.get("additionalModelRequestFields").or(body).get("context_management");
    let mut edits = management.get("edits").or(management).items();
    edits.any(|edit| edit.get("type").name().starts_with(b"compact"))
        || body.get("input").items().any(|item| item.get("type").name() == b"compaction_trigger")
}

/// A built-in voice is a plain name, and a custom one an id.
fn has_a_custom_voice(settings: Json<'_>) -> bool {
    settings.items().any(has_a_custom_voice)
        || settings.members().any(|(key, value)| match &*key.text().to_ascii_lowercase() {
            "voice" => value.get("id").is_set() || value.name().starts_with(b"voice"),
            key if key == "audio" || key.contains("config") => has_a_custom_voice(value),
            _ => false,
        })
}

/// For a turn, a part of one, or a list of either.
fn is_named_by_part(part: Json<'_>) -> bool {
    if part.is_array() {
        return part.items().any(is_named_by_part);
    }
    is_a_reference(part)
        || part.members().any(|(key, value)| match key.name() {
            b"file_id" | b"container_id" | b"cachedContent" | b"s3Location" => value.is_set(),
            b"fileUri" | b"file_uri" | b"uri" => is_private(&value.text()),
            b"contents" | b"content" | b"parts" | b"output" | b"source" | b"file" | b"fileData"
            | b"file_data" | b"audio" | b"image" | b"image_file" | b"document" | b"video"
            | b"toolResult" | b"functionResponse" | b"function_response" => is_named_by_part(value),
            // A function's result may also be any JSON of its own.
            b"result" => {
                value.items().any(|piece| piece.get("type").exists() && is_named_by_part(piece))
            }
            _ => false,
        })
}

/// Anyone can fetch a page or a video from the web, but not an upload or an object in a bucket.
fn is_private(uri: &str) -> bool {
    uri.contains("generativelanguage.googleapis.com/")
        || !(uri.is_empty() || uri.starts_with("http") || uri.starts_with("data:"))
}

/// Whether an item is only the id of one that is stored.
pub(super) fn is_a_reference(item: Json<'_>) -> bool {
    item.get("id").is_set() && item.members().all(|(key, _)| matches!(key.name(), b"id" | b"type"))
}

// The ids that an answer shows, and that a later request names.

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
    Some((url::with_target(uri, &target)?, patch.0))
}
