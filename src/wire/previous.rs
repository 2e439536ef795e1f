//! The stored answer that a request goes on from, or asks about.

use http::Uri;

use super::{
    Dialect,
    json::{Index, patch::Patch},
};

const FIELDS: [&str; 2] = ["previous_response_id", "previous_interaction_id"];

/// Whether a provider of `dialect` keeps answers, for later requests to name.
pub(crate) fn is_kept_by(dialect: Dialect) -> bool {
    matches!(dialect, Dialect::Responses | Dialect::Interactions)
}

/// The id in the body, or else the one in the path.
pub(crate) fn id(uri: &Uri, body: &[u8]) -> Option<String> {
    in_body(body).map(|(_, id)| id).or_else(|| in_path(uri).map(str::to_owned))
}

/// The same request for another id.
pub(crate) fn with_id(uri: &Uri, body: &[u8], id: &str) -> Option<(Uri, Vec<u8>)> {
    let mut patch = Patch(body.to_vec());
    if let Some((field, _)) = in_body(body) {
        patch.set(&[field], &serde_json::Value::from(id).to_string())?;
        return Some((uri.clone(), patch.0));
    }
    let [old, new] = [in_path(uri)?, id].map(|id| format!("s/{id}"));
    let mut parts = uri.clone().into_parts();
    parts.path_and_query =
        Some(uri.path_and_query()?.as_str().replacen(&old, &new, 1).parse().ok()?);
    Some((Uri::from_parts(parts).ok()?, patch.0))
}

fn in_body(body: &[u8]) -> Option<(&'static str, String)> {
    let mut index = Index::outline();
    let body = index.parse(body).ok()?;
    let field = FIELDS.into_iter().find(|field| body.get(field).is_set())?;
    Some((field, body.get(field).text().into_owned()))
}

fn in_path(uri: &Uri) -> Option<&str> {
    uri.path().split('/').skip_while(|step| !matches!(*step, "responses" | "interactions")).nth(1)
}
