//! The names that OpenTelemetry's conventions give an operation and a provider.

use crate::{model::ModelRequest, wire::Dialect};

const HOSTS: [(&str, &str); 13] = [
    ("openai.com", "openai"),
    ("anthropic.com", "anthropic"),
    ("azure.com", "azure.ai.openai"),
    ("amazonaws.com", "aws.bedrock"),
    ("api.aws", "aws.bedrock"),
    ("aiplatform.googleapis.com", "gcp.vertex_ai"),
    ("googleapis.com", "gcp.gemini"),
    ("cohere.com", "cohere"),
    ("deepseek.com", "deepseek"),
    ("groq.com", "groq"),
    ("mistral.ai", "mistral_ai"),
    ("perplexity.ai", "perplexity"),
    ("api.x.ai", "x_ai"),
];

pub(crate) fn operation(request: &ModelRequest) -> Option<&'static str> {
    match request.dialect() {
        Some(Dialect::Gemini | Dialect::Interactions) => Some("generate_content"),
        Some(_) => Some("chat"),
        None => request.uri().path().contains("mbed").then_some("embeddings"),
    }
}

/// An unknown host goes by the name of the API that it speaks.
pub(crate) fn provider(request: &ModelRequest) -> Option<&'static str> {
    let host = request.uri().host().unwrap_or_default();
    let known = HOSTS.iter().find(|(end, _)| host.ends_with(end));
    known.map(|(_, name)| *name).or(request.dialect().map(Dialect::provider))
}

/// Exporters turn an unsigned count into a string.
pub(crate) fn count(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
