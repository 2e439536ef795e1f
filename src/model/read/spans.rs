//! The spans of a call and of an attempt, with the names of OpenTelemetry's conventions.

use tracing::{Span, field::Empty};

use crate::{
    base::{history::History, text, usage::Usage},
    model::ModelRequest,
    wire::{Dialect, ErrorKind},
};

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

pub(crate) fn call(request: &ModelRequest) -> Span {
    tracing::info_span!(
        target: "tower_retry_hook",
        "model_call",
        gen_ai.operation.name = operation(request),
        gen_ai.provider.name = provider(request),
        gen_ai.request.model = request.model().map(text::printable),
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        http.request.resend_count = Empty,
        "error.type" = Empty,
    )
}

pub(crate) fn attempt(request: &ModelRequest, number: u32) -> Span {
    tracing::info_span!(
        target: "tower_retry_hook",
        "attempt",
        otel.kind = "client",
        gen_ai.operation.name = operation(request),
        gen_ai.provider.name = provider(request),
        gen_ai.request.model = request.model().map(text::printable),
        server.address = request.uri().host(),
        http.request.resend_count = (number > 1).then(|| count(number - 1)),
        http.response.status_code = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_write.input_tokens = Empty,
        "error.type" = Empty,
    )
}

pub(crate) fn end_call(span: &Span, history: &History, failure: Option<ErrorKind>) {
    let resends = history.attempts().saturating_sub(1);
    span.record("http.request.resend_count", (resends > 0).then_some(count(resends)));
    span.record("error.type", failure.map(ErrorKind::as_str));
    record_usage(span, Some(history.usage()).filter(|usage| usage.total_tokens() > 0));
}

/// A span leaves out the fields that it does not have.
pub(super) fn record_usage(span: &Span, usage: Option<Usage>) {
    let Some(Usage { input, output, cached, cache_write, .. }) = usage else { return };
    span.record("gen_ai.usage.input_tokens", count(input));
    span.record("gen_ai.usage.output_tokens", count(output));
    span.record("gen_ai.usage.cache_read.input_tokens", count(cached));
    span.record("gen_ai.usage.cache_write.input_tokens", count(cache_write));
}

fn operation(request: &ModelRequest) -> Option<&'static str> {
    match request.dialect() {
        Some(Dialect::Gemini | Dialect::Interactions) => Some("generate_content"),
        Some(_) => Some("chat"),
        None => request.uri().path().contains("mbed").then_some("embeddings"),
    }
}

/// An unknown host goes by the name of the API that it speaks.
fn provider(request: &ModelRequest) -> Option<&'static str> {
    let host = request.uri().host().unwrap_or_default();
    let known = HOSTS.iter().find(|(end, _)| host.ends_with(end));
    known.map(|(_, name)| *name).or(request.dialect().map(Dialect::provider))
}

/// Exporters turn an unsigned count into a string.
fn count(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
