//! Edits to a request's body. Every byte outside the edit stays as it was.

use std::{error::Error, fmt};

use http::{HeaderMap, Uri};
use serde_json::Value;

use super::{
    Dialect, Role,
    dialect::{ToolResult, turn_of},
    json::{Json, patch::Patch, quote},
    model_in_url,
    request::Profile,
    turn_kind::is_assistant,
};

/// A request could not be edited, and is unchanged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EditError(pub(crate) &'static str);

impl fmt::Display for EditError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot edit the request: {}", self.0)
    }
}

impl Error for EditError {}

fn edit(body: &[u8], why: &'static str, f: impl FnOnce(&mut Patch) -> Option<()>) -> Edited {
    let mut patch = Patch(body.to_vec());
    f(&mut patch).map(|()| patch.0).ok_or(EditError(why))
}

type Edited = Result<Vec<u8>, EditError>;

const NOT_AN_OBJECT: &str = "its body is not a JSON object";

/// Sets `model`. With `only_if_present`, a body that names no model is left alone.
pub(crate) fn set_model(body: &[u8], model: &str, only_if_present: bool) -> Edited {
    edit(body, NOT_AN_OBJECT, |patch| {
        let absent = patch.read(|root| root.get("model").exists()) != Some(true);
        if only_if_present && absent { Some(()) } else { patch.set(&["model"], &quote(model)) }
    })
}

/// Sets the token limit in every field that the request uses for it, or else in the usual one.
pub(crate) fn set_token_limit(body: &[u8], dialect: Dialect, limit: u64, uri: &Uri) -> Edited {
    let paths = dialect.wire().token_limits().iter().copied();
    edit(body, "its body has no place for a token limit", |patch| {
        let places = patch.read(|root| {
            let used: Vec<_> = paths.clone().filter(|path| root.at(path).exists()).collect();
            let with_parent = paths.clone().rfind(|path| root.get(path[0]).is_object());
            let unused = with_parent.unwrap_or(dialect.wire().usual_token_limit(uri));
            if used.is_empty() { vec![unused] } else { used }
        })?;
        places.into_iter().try_for_each(|path| patch.set(path, &limit.to_string()))
    })
}

/// The path at `endpoint` for a request to `from`, if its dialect has a rule of its own.
pub(crate) fn path_at(
    profile: &Profile,
    endpoint: &Uri,
    from: &Uri,
) -> Result<Option<String>, EditError> {
    let Some(dialect) = profile.dialect else { return Ok(None) };
    let model = profile.model.as_deref().unwrap_or_default();
    dialect.wire().path_at(endpoint, from, model, profile.stream).map_err(EditError)
}

/// The body in the form that `uri` takes. If only the last URL named the `model`, now the body does.
pub(crate) fn fit_to(
    body: &[u8],
    dialect: Dialect,
    uri: &Uri,
    model: Option<&str>,
    headers: &mut HeaderMap,
) -> Vec<u8> {
    let mut patch = Patch(body.to_vec());
    let is_unnamed = !model_in_url::names_model(uri)
        && patch.read(|root| root.get("model").exists()) == Some(false);
    if let Some(model) = model.filter(|_| is_unnamed && dialect != Dialect::Gemini) {
        patch.set(&["model"], &quote(model));
    }
    dialect.wire().fit_to(uri, &mut patch, headers);
    patch.0
}

/// Leaves out the fields at the `omitted` paths, and then merges `set` into the body.
pub(crate) fn omit_and_set(body: &[u8], omitted: &[String], set: &[(String, Value)]) -> Vec<u8> {
    fn merge(patch: &mut Patch, path: &[&str], value: &Value) {
        let has_an_object = patch.read(|root| root.at(path).is_object()) == Some(true);
        match value.as_object().filter(|_| has_an_object) {
            Some(members) => members
                .iter()
                .for_each(|(key, value)| merge(patch, &[path, &[key]].concat(), value)),
            None => drop(patch.set(path, &value.to_string())),
        }
    }
    let mut patch = Patch(body.to_vec());
    for path in omitted {
        patch.remove(&Vec::from_iter(path.split('.')));
    }
    for (path, value) in set {
        merge(&mut patch, &Vec::from_iter(path.split('.')), value);
    }
    patch.0
}

/// Keeps a budget for thinking under the token `limit`.
pub(crate) fn fit_thinking(body: &[u8], dialect: Dialect, limit: u64) -> Edited {
    const LEAST: u64 = 1024;
    edit(body, "the limit leaves no room for thinking", |patch| {
        for path in dialect.wire().thinking_budgets() {
            if patch.read(|root| root.at(path).u64())?.is_some_and(|budget| budget > limit / 2) {
                (limit / 2 >= LEAST).then(|| patch.set(path, &(limit / 2).to_string()))??;
            }
        }
        Some(())
    })
}

/// Appends a turn. Assistant text joins an assistant turn that is already last.
pub(crate) fn append(body: &[u8], dialect: Dialect, role: Role, text: &str) -> Edited {
    let prefill = (role == Role::Assistant).then_some(text);
    append_or_join(body, dialect, &dialect.wire().turn(role, text), prefill)
}

/// Appends turns that are JSON already, with commas between them.
pub(crate) fn append_json(body: &[u8], dialect: Dialect, turns: &str) -> Edited {
    if turns.is_empty() { Ok(body.to_vec()) } else { append_or_join(body, dialect, turns, None) }
}

/// Appends the entries that carry the results of tool calls. No results make no entries.
pub(crate) fn append_results(body: &[u8], dialect: Dialect, results: &[ToolResult<'_>]) -> Edited {
    let wire = dialect.wire();
    let mut entries: Vec<_> = results.iter().map(|result| wire.tool_result(result)).collect();
    if let Some(key) = wire.results_key() {
        entries = turn_of("user", key, entries);
    }
    append_json(body, dialect, &entries.join(","))
}

fn append_or_join(body: &[u8], dialect: Dialect, turns: &str, prefill: Option<&str>) -> Edited {
    let wire = dialect.wire();
    let key = wire.turns_key();
    edit(body, "its body has no conversation", |patch| {
        if let Some(turn) = patch.read(|root| wire.as_turns(root.get(key)))? {
            patch.set(&[key], &format!("[{turn}]"))?;
        }
        if prefill.and_then(|text| join_prefill(patch, dialect, text)).is_some() {
            return Some(());
        }
        // These ask a server to continue the last turn, which is about to be another.
        patch.edit(|root, changes| changes.put(last_turn(root, key).get("prefix"), None));
        if patch.read(|root| root.get(CONTINUE).is_set())? {
            patch.remove(&[CONTINUE]);
            patch.remove(&[GENERATION_PROMPT]);
        }
        patch.edit(|root, changes| changes.push_item(root.get(key), turns))
    })
}

/// Sets a member of the conversation's last turn.
pub(crate) fn set_in_last_turn(body: &[u8], dialect: Dialect, member: (&str, &str)) -> Edited {
    let key = dialect.wire().turns_key();
    edit(body, "its body has no conversation", |patch| {
        patch.edit(|root, changes| {
            let turn = Some(last_turn(root, key)).filter(|turn| turn.is_object())?;
            changes.set(turn, &[member.0], member.1)
        })
    })
}

const CONTINUE: &str = "continue_final_message";
const GENERATION_PROMPT: &str = "add_generation_prompt";

/// Sets the two flags without which vLLM starts a new turn after a prefill.
pub(crate) fn continue_final_message(body: &[u8]) -> Edited {
    edit(body, NOT_AN_OBJECT, |patch| {
        patch.set(&[CONTINUE], "true")?;
        patch.set(&[GENERATION_PROMPT], "false")
    })
}

fn last_turn<'a>(root: Json<'a>, key: &str) -> Json<'a> {
    root.get(key).items().last().unwrap_or_default()
}

fn join_prefill(patch: &mut Patch, dialect: Dialect, text: &str) -> Option<()> {
    patch.edit(|root, changes| {
        let turn = last_turn(root, dialect.wire().turns_key());
        let content = is_assistant(turn).then(|| turn.get("content").or(turn.get("parts")))?;
        if !content.is_string() {
            return changes.push_item(content, &dialect.wire().text_part(text));
        }
        // llama.cpp repeats the prefill in a plain reply.
        let prefill = content.text();
        let joined = format!("{prefill}{}", text.strip_prefix(&*prefill).unwrap_or(text));
        changes.put(content, Some(quote(&joined)))
    })
}
