//! Reads and changes a model that is named in the URL, as on Azure, Bedrock, Gemini and Vertex.

use std::ops::Range;

use http::Uri;
use percent_encoding::percent_decode_str;

use super::{
    Dialect,
    url::{segment, with_target},
};

fn model_span(path: &str) -> Option<Range<usize>> {
    Dialect::ALL.iter().find_map(|dialect| dialect.wire().model_in_path(path))
}

pub(super) fn model(uri: &Uri) -> Option<String> {
    model_span(uri.path())
        .map(|span| percent_decode_str(&uri.path()[span]).decode_utf8_lossy().into())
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

/// The path, with any model that it names left out.
pub(crate) fn without_model(uri: &Uri) -> [&str; 2] {
    let path = uri.path();
    let span = model_span(uri.path()).unwrap_or_default();
    [&path[..span.start], &path[span.end..]]
}

pub(crate) fn names_model(uri: &Uri) -> bool {
    model_span(uri.path()).is_some()
}
