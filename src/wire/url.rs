//! Edits to a request's URL. Azure, Bedrock, Gemini and Vertex name the model there.

use std::ops::Range;

use http::Uri;

fn model_span(path: &str) -> Option<Range<usize>> {
    let after = |marker: &str, end: char| {
        let start = path.rfind(marker)? + marker.len();
        Some(start..start + path[start..].find(end)?)
    };
    // An ARN may have slashes that were not escaped.
    let on_bedrock =
        || bedrock_operation(path).and(Some(path.find("/model/")? + 7..path.rfind('/')?));
    on_bedrock()
        .or_else(|| after("/deployments/", '/'))
        .or_else(|| after("/models/", ':'))
        .or_else(|| after("/model/", '/'))
}

/// What follows the model in one of Bedrock's paths.
pub(super) fn bedrock_operation(path: &str) -> Option<&str> {
    let (_, operation) = path.split_once("/model/")?.1.rsplit_once('/')?;
    (operation.starts_with("converse") || operation.starts_with("invoke")).then_some(operation)
}

/// The path at `endpoint` for a request to Bedrock. Its operation says how the answer is framed,
/// and so belongs to the request.
pub(super) fn bedrock_path(endpoint: &Uri, from: &Uri) -> Result<Option<String>, &'static str> {
    let (Some(own), Some(at)) = (bedrock_operation(from.path()), from.path().find("/model/"))
    else {
        return Ok(None);
    };
    let path = endpoint.path();
    match bedrock_operation(path) {
        Some(other) if other[..6] == own[..6] => {
            Ok(Some(format!("{}{own}", &path[..path.len() - other.len()])))
        }
        None if path.ends_with('/') => Ok(Some(format!("{path}{}", &from.path()[at + 1..]))),
        _ => Err(
            "the endpoint frames its answers otherwise: name an origin, or a URL with the same operation",
        ),
    }
}

pub(super) fn model(uri: &Uri) -> Option<String> {
    model_span(uri.path()).map(|span| unescaped(&uri.path()[span]))
}

fn unescaped(segment: &str) -> String {
    let mut pieces = segment.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
            None => bytes.extend(b"%".iter().chain(piece.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

/// `uri` with another model, or `None` if it names none. The name cannot leave its segment.
pub(crate) fn with_model(uri: &Uri, model: &str) -> Option<Uri> {
    let span = model_span(uri.path())?;
    let gemini = uri.path()[span.end..].starts_with(':');
    let model = model.strip_prefix("models/").filter(|_| gemini).unwrap_or(model);
    let mut target = uri.path_and_query()?.as_str().to_owned();
    target.replace_range(span, &segment(model));
    with_target(uri, &target)
}

/// `text` as one segment of a path.
pub(super) fn segment(text: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~@".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}

/// `uri` with another path and query.
pub(crate) fn with_target(uri: &Uri, target: &str) -> Option<Uri> {
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(target.parse().ok()?);
    Uri::from_parts(parts).ok()
}

/// The path, with any model that it names left out.
pub(crate) fn without_model(uri: &Uri) -> [&str; 2] {
    let (path, span) = (uri.path(), model_span(uri.path()).unwrap_or_default());
    [&path[..span.start], &path[span.end..]]
}

pub(crate) fn names_model(uri: &Uri) -> bool {
    model_span(uri.path()).is_some()
}

/// The method at the end of a Google path, with its colon.
fn method(uri: &Uri) -> Option<&str> {
    let segment = uri.path().rsplit('/').next()?;
    segment.rfind(':').map(|colon| &segment[colon..])
}

/// The path at `endpoint` for a request to `uri`. `None` if that is a whole URL with its own.
pub(crate) fn path_at(uri: &Uri, endpoint: &Uri) -> Option<String> {
    // Google's method says whether the answer streams, so it belongs to the request.
    let path = endpoint.path().strip_suffix(method(endpoint).unwrap_or_default());
    rebase(uri, endpoint).or_else(|| Some(format!("{}{}", path?, method(uri)?)))
}

/// The path of `uri` under `base`, if that is a base URL as SDKs take it: one that ends in a
/// version or a slash.
fn rebase(uri: &Uri, base: &Uri) -> Option<String> {
    let (path, base) = (uri.path(), base.path());
    if base == "/" {
        return Some(path.to_owned());
    }
    base.rsplit('/').next().filter(|last| last.is_empty() || is_version(last))?;
    let known = ["/chat/completions", "/responses", "/messages", "/embeddings"];
    let after_version = || {
        let mut slashes = path.match_indices('/').map(|(at, _)| path.split_at(at));
        Some(slashes.find(|(before, _)| before.rsplit('/').next().is_some_and(is_version))?.1)
    };
    let operation = known.into_iter().find(|end| path.ends_with(end)).or_else(after_version);
    Some(format!("{}{}", base.trim_end_matches('/'), operation.unwrap_or(path)))
}

/// Such as `v1` or `v1beta`.
pub(super) fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..])
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
