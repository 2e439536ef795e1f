use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use super::value::{as_text, known_field};
use crate::{
    base::setting::{self, ConfigError},
    model::Target,
};

const FIELDS: [&str; 7] = ["model", "url", "api_key_env", "api_key_header", "for", "omit", "set"];

/// An entry of `fallbacks`: a model's name, or a table. It holds the name of the variable with the
/// key, and never that variable's value.
#[derive(Clone, PartialEq, Eq)]
pub struct Fallback {
    fields: BTreeMap<&'static str, Value>,
    /// Why the name that it was made from is none, which is reported when it is used.
    flaw: Option<ConfigError>,
}

impl Fallback {
    /// The model that it asks for, if not the request's own.
    pub fn model(&self) -> Option<&str> {
        self.text("model")
    }

    /// Where it goes, if not to the request's own endpoint.
    pub fn url(&self) -> Option<&str> {
        self.text("url")
    }

    /// The variable that holds its key, if it has a key of its own.
    pub fn api_key_env(&self) -> Option<&str> {
        self.text("api_key_env")
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    fn from_entry(entry: Value) -> Result<Self, ConfigError> {
        let table = match entry {
            Value::String(name) => return Self::from(name).checked(),
            Value::Object(table) => table,
            _ => return Err(ConfigError::new("expected a model's name or a table in `fallbacks`")),
        };
        let mut fields = BTreeMap::new();
        for (key, value) in table {
            let field = known_field(&key, &FIELDS)?;
            let value = match field {
                "omit" | "set" => body_fields(field, value).map_err(ConfigError::new)?,
                _ => as_text(field, value)?.map(|text| text.trim().into()),
            };
            fields.extend(value.map(|value| (field, value)));
        }
        Ok(Self { fields, flaw: None })
    }

    pub(super) fn models(list: &str) -> Result<Vec<Self>, ConfigError> {
        let names = list.split(',').filter(|name| !name.trim().is_empty());
        names.map(|name| Self::from(name).checked()).collect()
    }

    fn checked(self) -> Result<Self, ConfigError> {
        self.flaw.clone().map_or(Ok(self), Err)
    }

    pub(crate) fn target(&self) -> Result<Target, ConfigError> {
        self.clone().checked()?;
        let [model, url, variable, header, requested, ..] = FIELDS.map(|field| self.text(field));
        if model.is_none() && url.is_none() && variable.is_none() {
            return Err(ConfigError::new(
                "an entry of `fallbacks` needs a `model` or a `url`, or an `api_key_env` for a key of a pool",
            ));
        }
        let mut target = url.map_or(Ok(Target::original()), Target::endpoint)?;
        target.model = model.map(str::to_owned);
        let omitted = self.fields.get("omit").and_then(Value::as_array).into_iter().flatten();
        target.omitted.extend(omitted.filter_map(Value::as_str).map(str::to_owned));
        target
            .set
            .extend(self.fields.get("set").and_then(Value::as_object).cloned().unwrap_or_default());
        if let Some(pattern) = requested {
            target = target.for_model(pattern);
        }
        let Some(variable) = variable else { return Ok(target) };
        let unset = || {
            let named = match is_a_variables_name(variable) {
                true => format!("`{variable}`, which is not set"),
                false => {
                    "a variable that is not set: it takes the variable's name, not the key".into()
                }
            };
            ConfigError::new(format!("`api_key_env` of the fallback to {target} names {named}"))
        };
        let key = setting::variable(variable).ok_or_else(unset)?;
        target.key_name = Some(variable.into());
        match header {
            Some(header) => target.with_header(header, key),
            None => target.bearer_auth(key),
        }
    }
}

/// A model's name, or `REQUESTED=MODEL` for one that stands in for the models that match.
impl<T: AsRef<str>> From<T> for Fallback {
    fn from(name: T) -> Self {
        let name = name.as_ref();
        let (requested, model) = name.split_once('=').map_or((None, name), |(a, b)| (Some(a), b));
        let named = [("for", requested), ("model", Some(model))].into_iter();
        let fields: BTreeMap<_, _> =
            named.filter_map(|(key, text)| Some((key, Value::from(text?.trim())))).collect();
        // Some providers do name their models by a URI, as in `gpt://folder/model`. The errors leave
        // the text out, since a URL may hold a key.
        let lower = name.trim().to_ascii_lowercase();
        let flaw = if lower.starts_with("http://") || lower.starts_with("https://") {
            Some(
                r#"`fallbacks` has a URL in place of a model's name: in the file, write `fallbacks = [{ url = "https://…" }]`"#,
            )
        } else if name.contains(',') {
            Some(r#"a model's name in `fallbacks` has a comma: write `fallbacks = ["a", "b"]`"#)
        } else {
            fields
                .values()
                .any(|text| text == "")
                .then_some("a model's name in `fallbacks` is blank: write `small`, or `big=small`")
        };
        Self { fields, flaw: flaw.map(ConfigError::new) }
    }
}

/// Whether `text` looks like a variable's name, and so is safe to show. A pasted key does not.
fn is_a_variables_name(text: &str) -> bool {
    let is_word = |word: &str| {
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word.len() <= 16
            && word.len() - letters.len() <= 4
            && letters.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
            || word.len() <= 12
                && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
                && text.contains('_')
    };
    text.len() <= 64 && text.split('_').all(is_word)
}

impl<'de> Deserialize<'de> for Fallback {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_entry(Value::deserialize(deserializer)?).map_err(Error::custom)
    }
}

/// Checks the value of `omit` or `set`.
fn body_fields(key: &str, value: Value) -> Result<Option<Value>, String> {
    let names: Option<Vec<_>> = match (key, &value) {
        (_, Value::Null) => return Ok(None),
        ("omit", Value::Array(names)) => names.iter().map(Value::as_str).collect(),
        ("set", Value::Object(fields)) => Some(fields.keys().map(String::as_str).collect()),
        _ => None,
    };
    let form = if key == "omit" { r#"omit = ["top_k"]"# } else { "set = { temperature = 1 }" };
    let names = names.ok_or_else(|| format!("`{key}` is written as in `{form}`"))?;
    match names.into_iter().find(|name| matches!(*name, "model" | "stream")) {
        Some(name) => Err(format!("`{key}` cannot change `{name}`")),
        None => Ok(Some(value)),
    }
}

impl Serialize for Fallback {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.fields.serialize(serializer)
    }
}

// Leaves out the URL, which may hold a key.
debug_as!(Fallback, model = fields.get("model"));
