use crate::{
    base::text,
    wire::{ErrorKind, Failure, FinishReason},
};

/// Reads a finish reason. One table serves all dialects, since routers pass on each other's.
pub(super) fn read(reason: &str) -> Result<FinishReason, Failure> {
    let reason = text::truncate(reason, 100);
    let failed = |kind| {
        let message = format!("the answer ended with `{reason}`");
        Err(Failure { code: Some(reason.to_owned()), ..Failure::new(kind, message) })
    };
    Ok(match reason.to_ascii_lowercase().as_str() {
        "stop" | "end_turn" | "stop_sequence" | "completed" | "eos" | "eos_token" => {
            FinishReason::Stop
        }
        "tool_calls" | "function_call" | "tool_use" => FinishReason::ToolCalls,
        "length" | "max_tokens" | "max_output_tokens" | "continuation" => FinishReason::TokenLimit,
        "model_context_window_exceeded" | "model_length" => FinishReason::ContextFull,
        "content_filter"
        | "content_filtered"
        | "guardrail_intervened"
        | "refusal"
        | "safety"
        | "recitation"
        | "language"
        | "blocklist"
        | "prohibited_content"
        | "spii"
        | "image_safety"
        | "image_prohibited_content"
        | "image_recitation"
        | "model_armor"
        | "escalation"
        | "pup_limited_disabled" => FinishReason::ContentFilter,
        "queued" | "in_progress" | "pause_turn" | "max_messages" | "steered" => {
            FinishReason::Pending
        }
        "error"
        | "failed"
        | "abort"
        | "aborted"
        | "server_timeout"
        | "interrupted"
        | "reasoning_deadline_exceeded" => {
            return failed(ErrorKind::Server);
        }
        // Someone wanted it stopped.
        "cancelled" => {
            return failed(ErrorKind::Server)
                .map_err(|failure| Failure { should_retry: Some(false), ..failure });
        }
        "missing_thought_signature" => return failed(ErrorKind::InvalidRequest),
        // Gemini's is a failure. A router's lower-case one only says that it has no name for the reason.
        "other" if reason == "OTHER" => return failed(ErrorKind::BadSample),
        "insufficient_system_resource" => return failed(ErrorKind::Overload),
        "malformed_function_call"
        | "malformed_response"
        | "malformed_model_output"
        | "malformed_tool_use"
        | "unexpected_tool_call"
        | "too_many_tool_calls"
        | "no_image"
        | "image_other"
        | "schema_enforcement_failed"
        | "repetition" => return failed(ErrorKind::BadSample),
        _ => FinishReason::Other(reason.to_owned()),
    })
}
