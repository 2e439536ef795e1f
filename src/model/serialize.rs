//! What a call gives, as plain data for a log, a database or a browser.

use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::{
    base::{
        history::{History, Record},
        usage::Usage,
    },
    wire::{Event, FinishReason, Reply, ToolCall, as_chat},
};

macro_rules! serialize {
    ($($(#[$doc:meta])* $type:ty: |$it:ident| $value:expr;)*) => {$(
        $(#[$doc])*
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $it = self;
                $value.serialize(serializer)
            }
        }
    )*};
}

serialize! {
    Usage: |usage| json!({
        "input_tokens": usage.input, "output_tokens": usage.output, "cached_tokens": usage.cached,
        "cache_write_tokens": usage.cache_write, "reasoning_tokens": usage.reasoning,
    });
    /// By its name in Chat Completions.
    FinishReason: |reason| as_chat::name(reason);
    ToolCall: |call| json!({
        "index": call.index(), "id": call.id(), "name": call.name(),
        "namespace": call.namespace(), "arguments": call.arguments(),
    });
    /// Without its history and its turn.
    Reply: |reply| json!({
        "id": reply.id(), "model": reply.model(), "text": reply.text(),
        "reasoning": reply.reasoning(), "refusal": reply.refusal(), "tool_calls": reply.tool_calls(),
        "usage": reply.usage(), "finish_reason": reply.finish_reason(),
    });
    /// As an object with a `type`.
    Event: |event| match event {
        Event::Text(text) => json!({"type": "text", "text": text}),
        Event::Reasoning(text) => json!({"type": "reasoning", "text": text}),
        Event::Refusal(text) => json!({"type": "refusal", "text": text}),
        Event::ToolCall(call) => json!({"type": "tool_call", "tool_call": call}),
        Event::Usage(usage) => json!({"type": "usage", "usage": usage}),
        Event::Finish(reason) => json!({"type": "finish", "finish_reason": reason}),
        Event::Restart { next_attempt, .. } => json!({"type": "restart", "next_attempt": next_attempt}),
    };
    /// Without its reason, in which a provider or a judge may quote the prompt.
    Record: |record| json!({
        "number": record.number(), "outcome": record.outcome(), "model": record.model(),
        "host": record.host(), "request_id": record.request_id(), "usage": record.usage(),
        "policy": record.policy(), "duration_ms": millis(record.duration()),
        "first_output_ms": record.time_to_first_output().map(millis), "wait_ms": record.wait().map(millis),
    });
    /// It has no key and no prompt.
    History: |history| json!({
        "attempts": history.attempts(), "usage": history.usage(),
        "stop_reason": history.stop_reason().map(|reason| format!("{reason:?}")),
        "records": Vec::from_iter(history.records()),
    });
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
