//! Writes the events of a service that does not speak HTTP as a Chat stream, so that one reader
//! serves every kind of service.

use serde_json::{Value, json};

use super::{ErrorKind, Event, Failure, FinishReason, Reply, ToolCall};
use crate::base::usage::Usage;

pub(crate) fn frame(event: &Event) -> Result<String, Failure> {
    let delta = |delta: Value| json!({"choices": [{"index": 0, "delta": delta}]});
    let data = match event {
        Event::Text(text) => delta(json!({"content": text})),
        Event::Reasoning(text) => delta(json!({"reasoning_content": text})),
        Event::Refusal(text) => delta(json!({"refusal": text})),
        Event::ToolCall(ToolCall { replaces: true, .. }) | Event::Restart { .. } => {
            return Err(Failure::new(ErrorKind::Cut, "the service took back a part of its answer"));
        }
        Event::ToolCall(call) => delta(json!({"tool_calls": [tool_call(call)]})),
        Event::Usage(counts) => json!({"choices": [], "usage": usage(counts)}),
        Event::Finish(reason) => {
            let choice = json!({"index": 0, "delta": {}, "finish_reason": name(reason)});
            return Ok(format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [choice]})));
        }
    };
    Ok(format!("data: {data}\n\n"))
}

/// The frame that gives a reply's id and model.
pub(crate) fn identity(reply: &Reply) -> String {
    format!("data: {}\n\n", json!({"id": reply.id(), "model": reply.model(), "choices": []}))
}

fn tool_call(call: &ToolCall) -> Value {
    let (kind, input) =
        if call.free_form { ("custom", "input") } else { ("function", "arguments") };
    let details = json!({"name": call.name, input: call.arguments});
    json!({"index": call.index, "id": call.id, "namespace": call.namespace(), "type": kind, kind: details})
}

fn usage(usage: &Usage) -> Value {
    json!({
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    })
}

/// A name that is read back as the same reason.
pub(crate) fn name(reason: &FinishReason) -> &str {
    match reason {
        FinishReason::Stop => "stop",
        FinishReason::ToolCalls => "tool_calls",
        FinishReason::TokenLimit => "length",
        FinishReason::ContextFull => "model_length",
        FinishReason::OtherLimit => "budget_exceeded",
        FinishReason::ContentFilter => "content_filter",
        FinishReason::Pending => "pause_turn",
        FinishReason::Other(name) => name,
    }
}
