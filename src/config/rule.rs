//! An entry of `rules`: the kind that a user gives to failures that match.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{Value, json};

use super::value::{as_text, known_field};
use crate::{base::text, model::ModelError, wire::ErrorKind};

const FIELDS: [&str; 4] = ["status", "code", "contains", "kind"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    status: Option<u16>,
    code: Option<String>,
    contains: Option<String>,
    kind: ErrorKind,
}

impl Rule {
    /// The rule's kind, if all its conditions hold.
    pub(super) fn classify(&self, error: &ModelError) -> Option<ErrorKind> {
        let source = error.0.failure.source.as_deref();
        let codes = || {
            source.iter().flat_map(|source| &source.codes).map(String::as_str).chain(error.code())
        };
        let texts = || codes().chain([error.message()]).chain(source.map(|source| &*source.said));
        let contains =
            |part: &String| texts().any(|text| text.to_lowercase().contains(&part.to_lowercase()));
        let matches =
            self.status.is_none_or(|status| error.status().is_some_and(|its| its == status))
                && self
                    .code
                    .as_ref()
                    .is_none_or(|code| codes().any(|its| its.eq_ignore_ascii_case(code)))
                && self.contains.as_ref().is_none_or(contains);
        matches.then_some(self.kind)
    }

    fn from_fields(fields: &BTreeMap<&str, String>) -> Result<Self, String> {
        let [status, code, contains, kind] = FIELDS.map(|field| fields.get(field).cloned());
        if fields.values().any(|value| value.trim().is_empty()) {
            return Err("has a blank value".into());
        } else if status.is_none() && code.is_none() && contains.is_none() {
            return Err("needs a `status`, a `code` or a `contains`".into());
        }
        let number =
            |text: String| text.trim().parse().ok().filter(|status| (100..1000).contains(status));
        let status =
            status.map(|text| number(text).ok_or("needs a `status` such as 400")).transpose()?;
        let name = kind.unwrap_or_default().trim().to_ascii_lowercase().replace(['-', ' '], "_");
        let kind = ErrorKind::ALL.iter().copied().find(|kind| kind.as_str() == name);
        let names = Vec::from_iter(ErrorKind::ALL.iter().map(|kind| kind.as_str()));
        let known = || format!("needs a `kind` that is one of {}", names.join(", "));
        Ok(Self { status, code, contains, kind: kind.ok_or_else(known)? })
    }
}

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Value::Object(table) = Value::deserialize(deserializer)? else {
            return Err(Error::custom("expected a table, as under `[[rules]]`"));
        };
        let mut fields = BTreeMap::new();
        for (key, value) in table {
            let field = known_field(&key, &FIELDS).map_err(Error::custom)?;
            let text = as_text(field, value).map_err(Error::custom)?;
            fields.extend(text.map(|text| (field, text)));
        }
        Rule::from_fields(&fields).map_err(|flaw| {
            Error::custom(format_args!(
                "the rule {} {flaw}",
                text::printable(&format!("{fields:?}"))
            ))
        })
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { status, code, contains, kind } = self;
        let values = [json!(status), json!(code), json!(contains), json!(kind.as_str())];
        serializer.collect_map(FIELDS.iter().zip(values).filter(|(_, value)| !value.is_null()))
    }
}
