//! Edits to a request's URL that are the same in every dialect.

use std::ops::Range;

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// What stands between the last `marker` and the next `end`.
pub(super) fn between(path: &str, marker: &str, end: char) -> Option<Range<usize>> {
    let start = path.rfind(marker)? + marker.len();
    Some(start..start + path[start..].find(end)?)
}

/// `text` as one segment of a path.
pub(super) fn segment(text: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'@');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// `uri` with another path and query.
pub(crate) fn with_target(uri: &Uri, target: &str) -> Option<Uri> {
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(target.parse().ok()?);
    Uri::from_parts(parts).ok()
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
    let path = uri.path();
    let base = base.path();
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
