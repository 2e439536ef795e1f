//! Lists the pieces of a turn that a repair may change, and what each would become. Whatever is not
//! listed here always reaches the model.

use std::{collections::HashMap, hash::Hash, iter::successors};

use crate::{
    base::{hash, text::is_among},
    wire::{
        Dialect,
        json::{Json, quote},
        stored,
        turn_kind::{TurnKind, is_assistant, parts},
    },
};

/// What Google takes in place of a thought signature that it did not issue.
pub(super) const PLACEHOLDER: &str = r#""skip_thought_signature_validator""#;
pub(super) const SIGNATURES: [&str; 2] = ["thoughtSignature", "thought_signature"];
pub(super) const SIGNATURE_IN_CHAT: [&str; 3] = ["extra_content", "google", "thought_signature"];
/// The fields in which a turn of the model's has its reasoning.
const REASONING: &str = "reasoning reasoning_content reasoning_text reasoning_details reasoning_opaque \
    thinking thinking_blocks extra_content signature";
/// The fields that clients and servers keep in a turn for themselves.
const BOOKKEEPING: &str = "status phase channel object timestamp created_at finish_reason stop_reason \
    usage logprobs annotations model provider provider_specific_fields cache_control";
/// The items of Responses, and their outputs, whose `id` OpenAI's types do not require.
const WITH_AN_OPTIONAL_ID: &str = "function_call custom_tool_call shell_call apply_patch_call \
    tool_search_call mcp_approval_response";
const NOTE: &str = "[An attachment was left out here, since the model's provider refused it.]";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Reasoning,
    CallId,
    ItemId,
    Field,
    Attachment,
}

pub(super) struct Piece<'a> {
    pub(super) kind: Kind,
    /// Pieces that change together have the same key, in this call and in later ones.
    pub(super) key: u64,
    pub(super) value: Json<'a>,
    /// What takes its place, if anything does.
    pub(super) new: Option<String>,
    /// That of a field, or of a type of attachment.
    pub(super) name: &'a [u8],
    pub(super) is_in_a_result: bool,
}

impl<'a> Piece<'a> {
    fn new(kind: Kind, known_by: impl Hash, value: Json<'a>, new: Option<String>) -> Self {
        Self { kind, key: hash((kind, known_by)), value, new, name: b"", is_in_a_result: false }
    }
}

/// Claude's thinking, in Messages or Converse, or Gemini's thoughts. A turn that has nothing else
/// counts as a whole.
pub(in crate::wire) fn thinking_in(turn: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let mut thinking = parts(turn).filter(|part| is_thinking(*part)).peekable();
    let is_all = thinking.peek().is_some()
        && parts(turn).all(is_thinking)
        && !turn.get("tool_calls").is_set();
    is_all.then_some(turn).into_iter().chain(thinking)
}

pub(super) fn is_thinking(part: Json<'_>) -> bool {
    let [kind, in_converse, thought] = part.pick(["type", "reasoningContent", "thought"]);
    matches!(kind.name(), b"thinking" | b"redacted_thinking" | b"thought")
        || in_converse.exists()
        || thought.is_set()
}

pub(super) fn is_geminis_call(part: Json<'_>) -> bool {
    part.get("functionCall").or(part.get("function_call")).exists()
}

/// A turn's reasoning, and any id that a server would ask for that reasoning by.
pub(super) fn reasoning(turn: Json<'_>, kind: TurnKind, dialect: Dialect) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut found = Vec::new();
    let id = turn.get("id");
    let is_a_reference = stored::is_a_reference(turn);
    if matches!(turn.get("type").name(), b"reasoning" | b"thought")
        || id.name().starts_with(b"rs_") && is_a_reference
    {
        found.push((turn, None));
    } else if dialect == Dialect::Responses
        && kind != TurnKind::System
        && id.is_set()
        && !is_a_reference
    {
        found.extend(new_item_id(turn).map(|new| (id, new)));
        pieces.extend(
            found.iter().map(|(_, new)| Piece::new(Kind::ItemId, id.bytes(), id, new.clone())),
        );
    } else if is_assistant(turn) && id.is_set() {
        found.push((id, None));
    }
    if kind == TurnKind::Assistant {
        let fields = turn.members().filter(|(key, _)| {
            !matches!(key.name(), b"role" | b"content") && is_among(REASONING, key.name())
        });
        found.extend(
            fields.map(|(_, value)| value).chain(thinking_in(turn)).map(|value| (value, None)),
        );
        let signatures = turn.get("tool_calls").items().map(|call| call.at(&SIGNATURE_IN_CHAT));
        found.extend(
            signatures.filter(|one| one.exists()).map(|one| (one, Some(PLACEHOLDER.into()))),
        );
        found.extend(turn.get("parts").items().filter_map(thought_signature));
    }
    let whole = if found.is_empty() { 0 } else { hash(turn.bytes()) };
    pieces.extend(
        found.into_iter().map(|(value, new)| Piece::new(Kind::Reasoning, whole, value, new)),
    );
    pieces
}

/// The signature on one of Gemini's parts. A call must have one.
fn thought_signature(part: Json<'_>) -> Option<(Json<'_>, Option<String>)> {
    let signature = part.pick(SIGNATURES).into_iter().find(|one| one.exists())?;
    let is_alone = part.members().filter(|(_, value)| value.is_set()).count() == 1;
    Some((
        if is_alone { part } else { signature },
        is_geminis_call(part).then(|| PLACEHOLDER.into()),
    ))
}

/// What the `id` of an item of Responses becomes. `None` if it must stay, since it links two items.
fn new_item_id(item: Json<'_>) -> Option<Option<String>> {
    let [kind, id] = item.pick(["type", "id"]).map(Json::text);
    let prefix = match &*kind {
        "mcp_approval_request" | "local_shell_call_output" => return None,
        kind if is_among(WITH_AN_OPTIONAL_ID, kind.trim_end_matches("_output")) => {
            return Some(None);
        }
        "" | "message" if item.at(&["content"]).is_string() => return Some(None),
        "" | "message" => "msg",
        "web_search_call" => "ws",
        "file_search_call" => "fs",
        "code_interpreter_call" => "ci",
        "image_generation_call" => "ig",
        "mcp_call" => "mcp",
        _ => id.split('_').next().unwrap_or_default(),
    };
    Some(Some(quote(&new_id(&format!("{prefix}_"), &id))))
}

/// The ids of a turn's calls, and of its results for the calls in `renamed`, which has the new id of
/// each so far. So a result whose call the server keeps is not among them.
pub(super) fn call_ids<'a>(
    turn: Json<'a>,
    dialect: Dialect,
    renamed: &mut HashMap<u64, String>,
    pieces: &mut Vec<Piece<'a>>,
) {
    let in_parts = parts(turn).chain([turn]).map(|part| match part.get("type").name() {
        b"server_tool_use" => (part.get("id"), "srvtoolu_"),
        b"mcp_tool_use" => (part.get("id"), "mcptoolu_"),
        // In Responses, `id` names the item and not the call.
        kind if kind.ends_with(b"_call") && dialect == Dialect::Responses => {
            (part.get("call_id"), "")
        }
        kind if kind.ends_with(b"_call") || kind == b"tool_use" => (part.get("id"), ""),
        _ => (part.at(&["toolUse", "toolUseId"]).or(part.at(&["functionCall", "id"])), ""),
    });
    let calls = turn.get("tool_calls").items().map(|call| (call.get("id"), "")).chain(in_parts);
    for (id, prefix) in calls.filter(|(id, _)| id.is_set()) {
        // Some servers give each turn's first call the same id, so the latest call of that id counts.
        let new = renamed.entry(hash(id.bytes())).or_insert_with(|| id.text().into());
        *new = new_id(prefix, new);
    }
    for (key, value) in
        parts(turn).chain(turn.get("tool_calls").items()).chain([turn]).flat_map(Json::members)
    {
        let id = match key.name() {
            b"id" | b"call_id" | b"tool_call_id" | b"tool_use_id" => value,
            b"toolUse" | b"toolResult" => value.get("toolUseId"),
            b"functionCall" | b"functionResponse" => value.get("id"),
            b"caller" => value.get("tool_id"),
            _ => continue,
        };
        let old = hash(id.bytes());
        let new = renamed.get(&old).map(|new| ["\"", new, "\""].concat());
        pieces.extend(new.map(|new| Piece::new(Kind::CallId, old, id, Some(new))));
    }
}

/// The fields of a turn and of its calls that cannot be content. Any other text or object may be.
pub(super) fn fields<'a>(turn: Json<'a>, kind: TurnKind, pieces: &mut Vec<Piece<'a>>) {
    for (key, value) in turn.get("tool_calls").items().chain([turn]).flat_map(Json::members) {
        let name = key.name();
        let is_plain =
            !value.is_set() || !(value.is_string() || value.is_object() || value.is_array());
        let is_known = || {
            is_among(BOOKKEEPING, name) || kind == TurnKind::Assistant && is_among(REASONING, name)
        };
        // A tool may answer with a number.
        if !matches!(name, b"role" | b"content" | b"output" | b"result") && (is_plain || is_known())
        {
            pieces.push(Piece { name, ..Piece::new(Kind::Field, name, value, None) });
        }
    }
}

/// The attachments in `holder`, which is the turn with this `number`, or else a tool's result in it that
/// stands `under` that key. Each gives way to a note.
pub(super) fn attachments<'a>(
    holder: Json<'a>,
    under: Option<&[u8]>,
    number: usize,
    pieces: &mut Vec<Piece<'a>>,
) {
    for (key, value) in holder.members() {
        let is_in_a_result = match key.name() {
            b"content" | b"parts" | b"images" => under.is_some(),
            b"output" | b"result" => true,
            key @ (b"toolResult" | b"functionResponse") => {
                attachments(value, Some(key), number, pieces);
                continue;
            }
            _ => continue,
        };
        let is_ollamas = key.name() == b"images";
        for part in value.items() {
            let Some(name) = type_of(part).or(is_ollamas.then_some(b"image")) else {
                // Any deeper, it would be a tool's own JSON.
                if !is_in_a_result {
                    attachments(part, Some(key.name()), number, pieces);
                }
                continue;
            };
            let takes_text = !is_ollamas && under != Some(b"functionResponse");
            let new = takes_text.then(|| note_for(part));
            let piece = Piece::new(Kind::Attachment, (number, part.bytes()), part, new);
            let piece = Piece { name, is_in_a_result, ..piece };
            if is_ollamas {
                let value = holder.get("content");
                pieces.push(Piece {
                    value,
                    new: Some(quote(&format!("{}\n{NOTE}", value.text()))),
                    ..piece
                });
            }
            pieces.push(piece);
        }
    }
}

/// What the dialect calls a part, if that is an attachment.
fn type_of(part: Json<'_>) -> Option<&[u8]> {
    const TYPES: &str = "image audio video file document inlineData inline_data fileData file_data \
        image_url audio_url video_url input_image input_audio input_video input_file";
    let by_key = part.members().filter(|(_, value)| value.is_object()).map(|(key, _)| key.name());
    let is_text = matches!(part.at(&["source", "type"]).name(), b"text" | b"content");
    [part.get("type").name()]
        .into_iter()
        .chain(by_key)
        .find(|name| !is_text && is_among(TYPES, name))
}

fn note_for(part: Json<'_>) -> String {
    let kind = match part.get("type").name() {
        b"" => "",
        b"input_image" | b"input_file" => r#""type":"input_text","#,
        _ => r#""type":"text","#,
    };
    format!(r#"{{{kind}"text":{}}}"#, quote(NOTE))
}

/// Nine letters and digits after `prefix`, which is all that Mistral takes. A hash keeps apart ids that
/// begin alike.
fn new_id(prefix: &str, id: &str) -> String {
    let rests = successors(Some(hash(id)), |rest| Some(rest / 36)).take(9);
    prefix
        .chars()
        .chain(rests.filter_map(|rest| char::from_digit((rest % 36) as u32, 36)))
        .collect()
}
