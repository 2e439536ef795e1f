//! Bedrock's paths, which Converse and Claude's `invoke` share.

use http::Uri;

use super::jobs::NewPath;

/// What follows the model in one of Bedrock's paths.
pub(super) fn operation(path: &str) -> Option<&str> {
    let (_, operation) = path.split_once("/model/")?.1.rsplit_once('/')?;
    (operation.starts_with("converse") || operation.starts_with("invoke")).then_some(operation)
}

/// The path at `endpoint` for a request to Bedrock. Its operation says how the answer is framed,
/// and so belongs to the request.
pub(super) fn path_at(endpoint: &Uri, from: &Uri) -> NewPath {
    let (Some(own), Some(at)) = (operation(from.path()), from.path().find("/model/")) else {
        return Ok(None);
    };
    let path = endpoint.path();
    match operation(path) {
        Some(other) if other[..6] == own[..6] => {
            Ok(Some(format!("{}{own}", &path[..path.len() - other.len()])))
        }
        None if path.ends_with('/') => Ok(Some(format!("{path}{}", &from.path()[at + 1..]))),
        _ => Err(
            "the endpoint frames its answers otherwise: name an origin, or a URL with the same operation",
        ),
    }
}
