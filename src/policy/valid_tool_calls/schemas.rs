//! Checks arguments against their tool's schema, which is compiled once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use jsonschema::{Retrieve, Uri, Validator};
use serde_json::{Value, json};

use crate::{
    base::{BoxError, lock},
    wire::ToolCall,
};

/// The cache is cleared once its schemas' sources add up to this many bytes.
const KEPT: usize = 1 << 20;

#[derive(Clone, Default)]
pub(super) struct Schemas(Arc<Mutex<HashMap<String, Arc<Validator>>>>);

impl Schemas {
    /// What does not fit, without the values, since it is logged.
    pub(super) fn check(
        &self,
        call: &ToolCall,
        schema: &str,
        open_api: bool,
    ) -> Result<Option<String>, String> {
        let name = call.name();
        let validator = self
            .compiled(schema, open_api)
            .map_err(|error| format!("the schema of `{name}` cannot be checked: {error}"))?;
        let arguments = match call.arguments().trim() {
            "" | "null" => Ok(json!({})),
            arguments => serde_json::from_str(arguments),
        };
        let flaws: Vec<_> = match &arguments {
            Ok(arguments) => (validator.iter_errors(arguments).take(5))
                .map(|error| format!("{} at `#{}`", error.masked(), error.instance_path()))
                .collect(),
            Err(error) => vec![error.to_string()],
        };
        Ok((!flaws.is_empty())
            .then(|| format!("the arguments of `{name}` do not fit: {}", flaws.join("; "))))
    }

    fn compiled(&self, source: &str, open_api: bool) -> Result<Arc<Validator>, BoxError> {
        if let Some(known) = lock(&self.0).get(source) {
            return Ok(known.clone());
        }
        let mut schema = serde_json::from_str(source)?;
        if open_api {
            to_json_schema(&mut schema);
        }
        let validator = Arc::new(jsonschema::options().with_retriever(NoRetriever).build(&schema)?);
        let mut known = lock(&self.0);
        if known.keys().map(|source| source.len().max(1024)).sum::<usize>() > KEPT {
            known.clear();
        }
        Ok(known.entry(source.into()).or_insert(validator).clone())
    }
}

/// Another crate in the build may have turned on `jsonschema`'s own retrievers.
struct NoRetriever;

impl Retrieve for NoRetriever {
    fn retrieve(&self, _: &Uri<String>) -> Result<Value, BoxError> {
        Err("a schema may refer only to itself".into())
    }
}

/// Gemini's schemas have types in capitals, `nullable`, and counts and every `enum` in strings.
fn to_json_schema(schema: &mut Value) {
    let is_text = schema["type"].as_str().is_none_or(|name| name.eq_ignore_ascii_case("string"));
    if let Some(Value::Array(values)) = schema.get_mut("enum").filter(|_| !is_text) {
        // The model may write either form.
        let parsed = values.iter().filter_map(|value| serde_json::from_str(value.as_str()?).ok());
        *values = parsed.chain(values.clone()).collect();
        schema.as_object_mut().map(|members| members.remove("type"));
    }
    let nullable = schema.get("nullable") == Some(&Value::Bool(true));
    for (key, value) in schema.as_object_mut().into_iter().flatten() {
        match (&**key, &mut *value) {
            ("type", Value::String(name)) if nullable => {
                *value = json!([name.to_lowercase(), "null"])
            }
            ("type", Value::String(name)) => *name = name.to_lowercase(),
            ("enum", Value::Array(values)) if nullable => values.push(Value::Null),
            ("properties" | "$defs", Value::Object(inner)) => {
                inner.values_mut().for_each(to_json_schema)
            }
            ("anyOf", Value::Array(inner)) => inner.iter_mut().for_each(to_json_schema),
            ("items", inner) => to_json_schema(inner),
            (key, Value::String(count)) if key.starts_with("min") || key.starts_with("max") => {
                *value = count.parse().unwrap_or_default();
            }
            _ => {}
        }
    }
}
