//! Finds what a request names that only one account at one provider has.
//!
//! It looks only where the APIs put such names. A tool's schema or arguments may use the same words.

use http::request::Parts;

use super::{
    json::{Index, Json},
    tools,
};

/// Whether a request must stay with its account. It does if it names a stored response, conversation,
/// file, vector store, container, cache, prompt, voice, agent or guardrail, or has a token or a tool with
/// values of its own. So does one that may make what its caller will come back with: a job, or a
/// compaction, which only that account can decrypt.
pub(crate) fn is_bound_to_its_account(head: &Parts, body: &[u8]) -> bool {
    let mut index = Index::default();
    let body = index.parse(body).unwrap_or_default();
    let at_the_top = body.has_any([
        "previous_response_id",
        "previous_interaction_id",
        "continuation_token",
        "continuationToken",
        "continuation_id",
        "fallback_credit_token",
        "mcp_servers",
        "connectors",
        "data_sources",
        "agent",
        "agent_id",
        "voice_id",
        "workspace_id",
        "user_profile_id",
        "environment",
        "conversation",
        "conversation_id",
        "thread",
        "container",
        "cachedContent",
        "cached_content",
        "promptVariables",
        "guardrailConfig",
        "amazon-bedrock-guardrailConfig",
        "compaction",
    ]);
    let parts = body.pick([
        "messages",
        "input",
        "content",
        "contents",
        "requests",
        "system",
        "systemInstruction",
        "system_instruction",
        "image",
        "images",
        "mask",
        "generateContentRequest",
    ]);
    at_the_top
        || body.get("background").bool() == Some(true)
        || body.at(&["prompt", "id"]).is_set()
        || body.at(&["extra_body", "google", "cached_content"]).is_set()
        || body.at(&["resumption", "token"]).is_set()
        || tools::belong_to_an_account(body)
        || head.headers.contains_key("x-amzn-bedrock-guardrailidentifier")
        || head.uri.path().trim_end_matches('/').ends_with("/compact")
        || may_compact(body)
        || has_a_custom_voice(body)
        || parts.into_iter().any(is_named_by_part)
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
