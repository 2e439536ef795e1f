//! Messages is served by Anthropic, Foundry, Bedrock and Vertex, each at its own path.

use http::{HeaderMap, HeaderValue, Uri};

use crate::wire::{
    dialect::bedrock,
    json::{patch::Patch, quote},
    url,
};

const ON_VERTEX: &str = "/publishers/anthropic/models/";
const HEADER: &str = "anthropic-version";
const MEMBER: &str = "anthropic_version";
/// The first API version has another name on Vertex. Later ones have the same name everywhere.
const FIRST: &str = "2023-06-01";
const FIRST_ON_VERTEX: &str = "vertex-2023-10-16";

pub(super) fn is_invoke(path: &str) -> bool {
    matches!(bedrock::operation(path), Some("invoke" | "invoke-with-response-stream"))
}

pub(super) fn path(
    endpoint: &Uri,
    from: &Uri,
    model: &str,
    stream: bool,
) -> Result<Option<String>, &'static str> {
    if is_invoke(from.path()) {
        return bedrock::path_at(endpoint, from);
    }
    let host = endpoint.host().unwrap_or_default();
    let base = endpoint.path().trim_end_matches('/');
    let is_vertex = host.contains("aiplatform.") && host.ends_with(".googleapis.com");
    let is_cloud = host.starts_with("bedrock-") || host.ends_with(".ai.azure.com");
    let names_place = base.contains("/projects/") && base.contains("/locations/");
    Ok(Some(if base.ends_with("/messages") {
        base.to_owned()
    } else if base.contains(ON_VERTEX) || names_place {
        let (place, rest) = base.split_once("/publishers/anthropic").unwrap_or((base, ""));
        let named = rest.strip_prefix("/models/").and_then(|rest| rest.split(':').next());
        let model = named.map_or_else(|| url::segment(model), str::to_owned);
        format!(
            "{place}{ON_VERTEX}{model}:{}",
            if stream { "streamRawPredict" } else { "rawPredict" }
        )
    } else if is_vertex && !from.path().contains(ON_VERTEX) {
        return Err("a URL on Vertex must go on to `/v1/projects/PROJECT/locations/REGION`");
    } else if base.contains("/model/") && base.contains("/invoke") {
        return Err("Bedrock's `invoke` has another framing: use its `/anthropic` endpoint");
    } else if base.is_empty() && (is_cloud || host == "api.anthropic.com") {
        format!("{}/v1/messages", if is_cloud { "/anthropic" } else { "" })
    } else if is_vertex || base.is_empty() {
        return Ok(None);
    } else if base.rsplit('/').next().is_some_and(url::is_version) {
        format!("{base}/messages")
    } else if base.ends_with("/anthropic") || endpoint.path().ends_with('/') {
        // Anthropic's SDKs take a base URL without the version.
        format!("{base}/v1/messages")
    } else {
        base.to_owned()
    }))
}

/// Vertex takes the version in the body and the model in the path, and the others the reverse.
pub(super) fn fit(uri: &Uri, body: &mut Patch, headers: &mut HeaderMap) {
    let in_body = body
        .read(|root| root.get(MEMBER).text().into_owned())
        .filter(|version| !version.is_empty());
    if uri.path().contains(ON_VERTEX) {
        body.remove(|root| root, "model");
        let in_header = headers.get(HEADER).and_then(|version| version.to_str().ok());
        let version = in_body.as_deref().or(in_header.filter(|version| *version != FIRST));
        body.set(&[MEMBER], &quote(version.unwrap_or(FIRST_ON_VERTEX)));
    } else if let Some(version) = in_body.filter(|_| !is_invoke(uri.path())) {
        body.remove(|root| root, MEMBER);
        let version = HeaderValue::try_from(&version).ok().filter(|_| version != FIRST_ON_VERTEX);
        headers.entry(HEADER).or_insert(version.unwrap_or(HeaderValue::from_static(FIRST)));
    }
}
