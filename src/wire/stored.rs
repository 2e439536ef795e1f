//! Finds what a request names that only one account at one provider has.
//!
//! It looks only where the APIs put such names. A tool's schema or arguments may use the same words.

use super::json::{Index, Json};

/// Whether `body` names a stored response, conversation, file, vector store, container, cache or
/// prompt, or starts a job that its caller will come back for.
pub(crate) fn is_named_in(body: &[u8]) -> bool {
    let mut index = Index::default();
    let body = index.parse(body).unwrap_or_default();
    let at_the_top = body.pick([
        "previous_response_id",
        "previous_interaction_id",
        "continuation_token",
        "environment",
        "conversation",
        "conversation_id",
        "thread",
        "container",
        "cachedContent",
        "cached_content",
        "promptVariables",
    ]);
    let parts = body.pick([
        "messages",
        "input",
        "contents",
        "system",
        "systemInstruction",
        "system_instruction",
        "image",
        "images",
        "mask",
        "generateContentRequest",
    ]);
    at_the_top.iter().any(|id| id.is_set())
        || body.get("background").bool() == Some(true)
        || body.at(&["prompt", "id"]).is_set()
        || body.at(&["extra_body", "google", "cached_content"]).is_set()
        || body.get("tools").items().any(is_named_by_tool)
        || parts.into_iter().any(is_named_by_part)
}

fn is_named_by_tool(tool: Json<'_>) -> bool {
    let [stores, names, container, mask, search, snake_search] = tool.pick([
        "vector_store_ids",
        "file_search_store_names",
        "container",
        "input_image_mask",
        "fileSearch",
        "file_search",
    ]);
    let places = [
        stores,
        names,
        container.get("file_ids"),
        mask.get("file_id"),
        search,
        snake_search,
        tool.at(&["environment", "container_id"]),
        tool.get("retrieval"),
    ];
    container.is_string() || places.iter().any(|place| place.is_set())
}

/// For a turn, a part of one, or a list of either.
fn is_named_by_part(part: Json<'_>) -> bool {
    if part.is_array() {
        return part.items().any(is_named_by_part);
    }
    let is_bare_id = part.get("id").is_set()
        && part.members().all(|(key, _)| matches!(key.name(), b"id" | b"type"));
    is_bare_id
        || part.members().any(|(key, value)| match key.name() {
            b"file_id" | b"container_id" | b"cachedContent" | b"s3Location" => value.is_set(),
            b"fileUri" | b"file_uri" | b"uri" => is_private(&value.text()),
            b"contents" | b"content" | b"parts" | b"output" | b"source" | b"file" | b"fileData"
            | b"file_data" | b"audio" | b"image" | b"image_file" | b"document" | b"video"
            | b"toolResult" | b"functionResponse" => is_named_by_part(value),
            _ => false,
        })
}

/// Anyone can fetch a page or a video from the web, but not an upload or an object in a bucket.
fn is_private(uri: &str) -> bool {
    uri.contains("generativelanguage.googleapis.com/")
        || !(uri.is_empty() || uri.starts_with("http") || uri.starts_with("data:"))
}
