use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor},
};
use serde_json::Value;

use super::value::Scalar;
use crate::{
    base::setting::{self, ConfigError},
    model::Target,
};

const FIELDS: [&str; 7] = ["model", "url", "api_key_env", "api_key_header", "for", "omit", "set"];

/// An entry of `fallbacks`: a model's name, or a table of [`FIELDS`]. It holds the name of the
/// variable with the key, never the key.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Fallback(BTreeMap<&'static str, Value>);

impl Fallback {
    /// The errors leave the text out, since a URL may hold a key.
    fn model(name: &str) -> Result<Self, ConfigError> {
        // Some providers do name their models by a URI, as in `gpt://folder/model`.
        let lower = name.to_ascii_lowercase();
        if lower.starts_with("http://") || lower.starts_with("https://") {
            Err(ConfigError::new(
                "`fallbacks` has a URL in place of a model's name: in the file, write \
                 `fallbacks = [{ url = \"https://…\" }]`",
            ))
        } else if name.contains(',') {
            Err(ConfigError::new(
                "a model's name in `fallbacks` has a comma: write `fallbacks = [\"a\", \"b\"]`",
            ))
        } else {
            Ok(Self([("model", name.into())].into()))
        }
    }

    pub(super) fn models(list: &str) -> Result<Vec<Self>, ConfigError> {
        list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(Self::listed).collect()
    }

    /// `MODEL`, or `REQUESTED=MODEL`.
    fn listed(entry: &str) -> Result<Self, ConfigError> {
        let whole = Self::model(entry)?;
        let Some((requested, model)) = entry.split_once('=') else { return Ok(whole) };
        let (requested, model) = (requested.trim(), model.trim());
        if requested.is_empty() || model.is_empty() {
            return Err(ConfigError::new("a fallback for one model is written as in `big=big2`"));
        }
        let mut fallback = Self::model(model)?;
        fallback.0.insert("for", requested.into());
        Ok(fallback)
    }

    pub(crate) fn target(&self) -> Result<Target, ConfigError> {
        let [model, url, variable, header, requested, ..] =
            FIELDS.map(|field| self.0.get(field).and_then(Value::as_str));
        let mut target = match (url, model) {
            (Some(url), Some(model)) => Target::endpoint(url)?.with_model(model),
            (Some(url), None) => Target::endpoint(url)?,
            (None, Some(model)) => Target::model(model),
            (None, None) if variable.is_some() => Target::original(),
            (None, None) => {
                return Err(ConfigError::new(
                    "an entry of `fallbacks` needs a `model` or a `url`, or an `api_key_env` for a key of a pool",
                ));
            }
        };
        for field in self
            .0
            .get("omit")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
        {
            target = target.omit(field);
        }
        for (field, value) in self.0.get("set").and_then(Value::as_object).into_iter().flatten() {
            target = target.set(field, value.clone());
        }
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

/// Whether `text` is short words joined by underscores, and so no pasted key.
fn is_a_variables_name(text: &str) -> bool {
    let is_word = |word: &str| {
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word.len() <= 16
            && word.len() - letters.len() <= 4
            && letters.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
            || word.len() <= 12 && word.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    text.len() <= 64 && text.contains('_') && text.split('_').all(is_word)
}

impl<'de> Deserialize<'de> for Fallback {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Entry)
    }
}

struct Entry;

impl<'de> Visitor<'de> for Entry {
    type Value = Fallback;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a model's name or a table in `fallbacks`")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Fallback, E> {
        if name.trim().is_empty() {
            return Err(E::custom("a model's name in `fallbacks` is blank"));
        }
        Fallback::model(name.trim()).map_err(E::custom)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Fallback, M::Error> {
        let mut fields = BTreeMap::new();
        while let Some(key) = map.next_key::<String>()? {
            let field = FIELDS.into_iter().find(|field| *field == key);
            let field = field.ok_or_else(|| de::Error::unknown_field(&key, &FIELDS))?;
            let value = match field {
                "omit" | "set" => {
                    body_fields(field, map.next_value()?).map_err(de::Error::custom)?
                }
                _ => map.next_value_seed(Scalar(field))?.map(|text| text.trim().into()),
            };
            fields.extend(value.map(|value| (field, value)));
        }
        Ok(Fallback(fields))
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
        self.0.serialize(serializer)
    }
}

/// Leaves out the URL, which may hold a key.
impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fallback").field("model", &self.0.get("model")).finish_non_exhaustive()
    }
}
