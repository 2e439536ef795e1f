//! Finds the error in a body by its shape, whatever the provider wraps it in.

use crate::wire::{json::Json, words::Words};

/// A gateway's word for an upstream failure whose details were lost.
pub(super) const NO_DETAILS: &str = "no error details in response";

/// Keys, in lower case and without underscores.
pub(super) const MESSAGE: &[&str] = &[
    "message",
    "msg",
    "errormsg",
    "errormessage",
    "errmsg",
    "statusmsg",
    "statusmessage",
    "errordescription",
    "detail",
    "error",
    "title",
];
pub(super) const CODE: &[&str] = &[
    "code",
    "errorcode",
    "errcode",
    "errno",
    "statuscode",
    "httpcode",
    "httpstatuscode",
    "status",
];
const ERROR: &[&str] = &["error", "errors", "err", "detail"];
const PAYLOAD: &[&str] = &[
    "data",
    "result",
    "output",
    "response",
    "text",
    "content",
    "choices",
    "answer",
    "body",
    "completion",
    "generation",
];

/// The members of `object` under these keys that are set, in the order of the keys.
pub(super) fn members<'a>(
    object: Json<'a>,
    keys: &'static [&str],
) -> impl Iterator<Item = Json<'a>> {
    keys.iter().filter_map(move |key| {
        let is_key = |name: &[u8]| {
            name.iter().filter(|c| **c != b'_').map(u8::to_ascii_lowercase).eq(key.bytes())
        };
        let mut members = object.members().take(64);
        Some(members.find(|(name, value)| is_key(name.name()) && value.exists())?.1)
    })
}

pub(super) fn message(object: Json<'_>) -> Option<Json<'_>> {
    members(object, MESSAGE).find(|message| message.is_string() && message.is_set())
}

/// Whether the value of an `error` key reports an error. Some servers send a blank in healthy frames.
#[inline(always)]
pub(in crate::wire) fn has_error(error: Json<'_>) -> bool {
    error.is_set() && (!error.is_object() || error.members().any(|(_, value)| value.is_set()))
}

/// The objects in which an error may stand: `json` itself, and those up to three levels below it.
fn objects<'a>(json: Json<'a>, depth: u8, found: &mut Vec<Json<'a>>) {
    found.push(json);
    for (key, value) in json.members().take(32).filter(|_| depth < 3) {
        let value = if key.name() == b"errors" { value.first() } else { value };
        // These hold the caller's own words, or a filter's report on a healthy answer.
        let is_foreign = Words::new(&key.text()).has("usage|metadata|input|request$|filter|param");
        if value.is_object() && !is_foreign && found.len() < 64 {
            objects(value, depth + 1, found);
        }
    }
}

/// The object that describes the error in a body which is known to be one.
pub(super) fn error_in(root: Json<'_>) -> Json<'_> {
    let named =
        members(root, ERROR).map(|error| if error.is_array() { error.first() } else { error });
    if let Some(error) = named.into_iter().find(|error| error.is_object() && error.is_set()) {
        let inner = error.get("error");
        return if message(error).is_none() && inner.is_object() { inner } else { error };
    }
    let mut found = Vec::new();
    objects(root, 0, &mut found);
    found.into_iter().find(|object| message(*object).is_some()).unwrap_or(root)
}

/// Whether a frame with no answer in it is an error. A `whole_body` counts as one on less evidence
/// than an event, which may only report progress. Unless it is known to be `hollow`, it may wrap an
/// answer.
pub(in crate::wire) fn is_error(json: Json<'_>, whole_body: bool, hollow: bool) -> bool {
    let [error, kind, object, detail] = json.pick(["error", "type", "object", "detail"]);
    if has_error(error) || [kind, object].iter().any(|name| name.name() == b"error") {
        return true;
    }
    let has_payload = !hollow
        && members(json, PAYLOAD).any(|payload| {
            payload.is_set()
                && message(payload).is_none()
                && members(payload, ERROR).next().is_none()
        });
    let mut found = Vec::new();
    objects(json, if whole_body { 0 } else { 2 }, &mut found);
    let verdicts: Vec<_> = found.iter().map(|object| verdict(*object)).collect();
    let said = found
        .iter()
        .filter_map(|object| message(*object))
        .map(|message| Words::new(&message.text()));
    let said: Vec<_> = said.filter(|words| !is_success(words)).collect();
    verdicts[0] == Some(false) && (!has_payload || !said.is_empty())
        || error.or(detail).is_set() && json.members().count() == 1
        || said.iter().any(|words| words.has(NO_DETAILS))
        || !has_payload
            && (verdicts.contains(&Some(false))
                || whole_body && !said.is_empty() && !verdicts.contains(&Some(true)))
}

/// Whether JSON in no known format may hold an answer, and not only ids, counts and the like.
pub(in crate::wire) fn may_hold_an_answer(json: Json<'_>) -> bool {
    fn has_text(json: Json<'_>) -> bool {
        json.is_string() && json.is_set()
            || json.items().chain(json.members().map(|(_, value)| value)).any(has_text)
    }
    let is_about_it = |key: &str| Words::new(key).has("usage|meta|filter");
    members(json, PAYLOAD).any(has_text)
        || json
            .members()
            .any(|(key, value)| !value.is_string() && has_text(value) && !is_about_it(&key.text()))
}

/// Whether an object's own status says that all is well, if it says.
fn verdict(object: Json<'_>) -> Option<bool> {
    if let Some(success) = members(object, &["success", "ok"]).find_map(Json::bool) {
        return Some(success);
    }
    let said = message(object).map(|message| Words::new(&message.text()));
    members(object, CODE).find_map(|code| {
        let code = code.scalar().unwrap_or_else(|| code.source());
        match (code.parse::<i64>(), &said) {
            (Ok(400..600), _) => Some(false),
            (Ok(0 | 100..300), _) => Some(true),
            (Ok(_), Some(said)) => Some(is_success(said)),
            (Err(_), _) if Words::new(&code).has("error|fail") => Some(false),
            (Err(_), _) if is_success(&Words::new(&code)) => Some(true),
            _ => None,
        }
    })
}

fn is_success(words: &Words) -> bool {
    words.has("success|succeed|ok$|completed|queued|processing|成功")
        && !words.has("not$|no$|error|fail|不|未")
}
