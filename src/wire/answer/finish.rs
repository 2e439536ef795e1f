use crate::{
    base::text,
    wire::{ErrorKind, Failure, FinishReason, words::Words},
};

const BAD_SAMPLE: &str = "malformed|invalid|unexpected tool|too many tool|repetition";
const FAILURE: &str = "error|fail|timeout|timed out|time out|deadline|abort|interrupt|disconnect|exception|\
    crash|cancel|unavailable|rate limit";
const FILTER: &str = "filter|safety|block|prohibited|guardrail|moderation|sensitive|censor";

/// Reads a finish reason, by its words if it is not a known one. That serves all dialects, since
/// routers pass on each other's.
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
        "length" | "max_tokens" | "max_output_tokens" => FinishReason::TokenLimit,
        "reasoning_deadline_exceeded" | "budget_exceeded" => FinishReason::OtherLimit,
        "model_context_window_exceeded" | "model_length" => FinishReason::ContextFull,
        "refusal"
        | "recitation"
        | "language"
        | "spii"
        | "image_recitation"
        | "model_armor"
        | "escalation"
        | "pup_limited_disabled" => FinishReason::ContentFilter,
        "queued" | "in_progress" | "pause_turn" | "max_messages" | "steered" => {
            FinishReason::Pending
        }
        // With these, the provider gives a token or a summary from which the caller can continue.
        "continuation" | "server_timeout" | "compaction" => FinishReason::Pending,
        // Someone wanted it stopped.
        "cancelled" | "canceled" => {
            return failed(ErrorKind::Server)
                .map_err(|failure| Failure { should_retry: Some(false), ..failure });
        }
        "missing_thought_signature" => return failed(ErrorKind::InvalidRequest),
        // Gemini's `OTHER` is a failure. A router writes `other` for any reason that it has no name for.
        "other" if reason == "OTHER" => return failed(ErrorKind::BadSample),
        "insufficient_system_resource" => return failed(ErrorKind::Overload),
        "no_image" | "image_other" | "schema_enforcement_failed" => {
            return failed(ErrorKind::BadSample);
        }
        _ => match Words::new(reason) {
            words if words.has("no error|without error") => FinishReason::Other(reason.to_owned()),
            words if words.has(BAD_SAMPLE) => return failed(ErrorKind::BadSample),
            words if words.has("overload|capacity") => return failed(ErrorKind::Overload),
            words if words.has(FAILURE) => return failed(ErrorKind::Server),
            words if words.has(FILTER) => FinishReason::ContentFilter,
            words if words.has("max tokens|max length|token limit|length$") => {
                FinishReason::TokenLimit
            }
            _ => FinishReason::Other(reason.to_owned()),
        },
    })
}
