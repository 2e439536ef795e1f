//! What the dialects share when they assemble a turn.

use std::{collections::BTreeMap, fmt};

use crate::wire::{
    ToolCall,
    json::{Index, Json, Key},
};

/// Shows each frame of an answer to the given closure.
pub(in crate::wire) type Frames<'a> = &'a dyn Fn(&mut dyn FnMut(Json<'_>));

/// A tool's output, or its error.
pub(crate) type ToolResult<'a> = (&'a ToolCall, Result<String, String>);

/// A JSON array of these values.
pub(in crate::wire) fn list(items: impl IntoIterator<Item: ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
}

/// The one turn that has these blocks under `key`. The APIs refuse an empty turn, so no blocks make none.
pub(in crate::wire) fn turn_of(role: &str, key: &str, blocks: Vec<impl ToString>) -> Vec<String> {
    let turn = |blocks| format!(r#"{{"role":"{role}","{key}":{}}}"#, list(blocks));
    if blocks.is_empty() { Vec::new() } else { vec![turn(blocks)] }
}

/// A tool's arguments for a dialect that needs an object. Broken ones become an empty one.
pub(super) fn as_object(arguments: &str) -> &str {
    let is_object = Index::default().parse(arguments.as_bytes()).is_ok_and(Json::is_object);
    if is_object { arguments } else { "{}" }
}

/// A tool's result for a dialect that has no flag for an error.
pub(super) fn as_text(result: &Result<String, String>) -> String {
    result.clone().unwrap_or_else(|error| format!("Error: {error}"))
}

/// A JSON object that grows by deltas. Values stay as they were written, escapes and all.
#[derive(Default)]
pub(super) struct Draft(BTreeMap<String, String>);

impl Draft {
    pub(super) fn of(object: Json<'_>) -> Self {
        let member = |(key, value): (Key<'_>, Json<'_>)| (key_of(key), value.source().into());
        Self(object.members().map(member).collect())
    }

    pub(super) fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<String>) {
        self.0.insert(key.into(), value.into());
    }

    /// Adds the members of `delta`, apart from those in `except`.
    pub(super) fn merge(&mut self, delta: Json<'_>, except: &[&str]) {
        for (key, value) in delta.members().filter(|(_, value)| value.exists()) {
            match key_of(key) {
                key if except.contains(&&*key) => {}
                // These name the object, and some servers repeat them in each delta.
                key if matches!(&*key, "id" | "type" | "role" | "name" | "format") => {
                    self.0.extend(value.is_set().then(|| (key, value.source().into())));
                }
                key => self.append(&key, &value.source()),
            }
        }
    }

    /// Joins a string to a string, or an array to an array. Anything else replaces what is there.
    pub(super) fn append(&mut self, key: &str, more: &str) {
        let known = self.0.entry(key.into()).or_default();
        let is_empty = |value: &str| value[1..value.len() - 1].trim().is_empty();
        let separator = match (known.chars().next(), more.chars().next()) {
            (Some('"'), Some('"')) => "",
            (Some('['), Some('[')) if is_empty(more) => return,
            (Some('['), Some('[')) if !is_empty(known) => ",",
            _ => return more.clone_into(known),
        };
        known.pop();
        known.extend([separator, &more[1..]]);
    }
}

fn key_of(key: Key<'_>) -> String {
    String::from_utf8_lossy(key.name()).into()
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> =
            self.0.iter().map(|(key, value)| format!("\"{key}\":{value}")).collect();
        write!(f, "{{{}}}", members.join(","))
    }
}
