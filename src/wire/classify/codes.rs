//! The one table of what providers' own codes mean, where their words do not say it.

use super::{ErrorKind, ErrorKind::*};

/// Codes in lower case, each of which means the same under any status. The first line that matches
/// counts.
const CODES: &[(&str, ErrorKind)] = &[
    ("insufficient_quota", Quota),
    ("billing_error", Quota),
    ("billing_not_active", Quota),
    ("usage_not_included", Quota),
    ("token_limit_exceeded", Quota),
    ("model_capacity_exhausted", Quota),
    ("model_capacity_exceeded", Quota),
    ("servicequotaexceededexception", Quota),
    ("arrearage", Quota),
    ("context_length_exceeded", ContextOverflow),
    ("exceed_context_size_error", ContextOverflow),
    ("too_many_prompt_tokens", ContextOverflow),
    ("invalid_api_key", Auth),
    ("api_key_invalid", Auth),
    ("authentication_error", Auth),
    ("authentication", Auth),
    ("unauthenticated", Auth),
    ("permission_error", Auth),
    ("permission_denied", Auth),
    ("accessdeniedexception", Auth),
    ("content_policy_violation", ContentFilter),
    ("image_content_policy_violation", ContentFilter),
    ("content_filter", ContentFilter),
    ("invalid_prompt", ContentFilter),
    ("cyber_policy", ContentFilter),
    ("bio_policy", ContentFilter),
    ("misalignment_policy_violation", ContentFilter),
    ("responsibleaipolicyviolation", ContentFilter),
    ("refusal", ContentFilter),
    ("safety", ContentFilter),
    ("recitation", ContentFilter),
    ("language", ContentFilter),
    ("prohibited_content", ContentFilter),
    ("spii", ContentFilter),
    ("blocklist", ContentFilter),
    ("image_safety", ContentFilter),
    ("image_prohibited_content", ContentFilter),
    ("image_recitation", ContentFilter),
    ("image_other", ContentFilter),
    ("content_blocked", ContentFilter),
    ("tool_use_failed", BadSample),
    ("output_parse_failed", BadSample),
    ("validationexception", InvalidRequest),
    ("resourcenotfoundexception", InvalidRequest),
    ("parameter_unknown", InvalidRequest),
    ("unimplemented", InvalidRequest),
    ("out_of_range", InvalidRequest),
    ("missing_thought_signature", InvalidRequest),
    ("request_too_large", InvalidRequest),
    ("data_residency_mismatch", InvalidRequest),
    ("image_parse_error", InvalidRequest),
    ("empty_image_file", InvalidRequest),
    ("failed_to_download_image", InvalidRequest),
    ("rate_limit_exceeded", RateLimit),
    ("rate_limit_error", RateLimit),
    ("rate_limited", RateLimit),
    ("slow_down", RateLimit),
    ("resource_exhausted", RateLimit),
    ("throttlingexception", RateLimit),
    ("overloaded_error", Overload),
    ("server_is_overloaded", Overload),
    ("service_unavailable_error", Overload),
    ("unavailable", Overload),
    ("unavailable_error", Overload),
    ("provider_overloaded", Overload),
    ("flex_unavailable", Overload),
    ("capacity_exceeded", Overload),
    ("serviceunavailableexception", Overload),
    ("modelnotreadyexception", Overload),
    ("internalserverexception", Server),
    ("modeltimeoutexception", Server),
    ("modelstreamerrorexception", Server),
];

/// Text in a message that overrides what its code and its other words suggest.
const MARKS: &[(&str, ErrorKind)] = &[
    // Alibaba sends its limit for a minute as `insufficient_quota`, with this link.
    ("#token-limit", RateLimit),
    // Nova's broken tool call comes as an error of the model.
    ("invalid sequence as part of ToolUse", BadSample),
];

pub(super) fn marked(message: &str) -> Option<ErrorKind> {
    MARKS.iter().find(|(mark, _)| message.contains(mark)).map(|(_, kind)| *kind)
}

pub(super) fn listed(codes: &[String]) -> Option<ErrorKind> {
    let is_given = |code: &str| codes.iter().any(|given| given.eq_ignore_ascii_case(code));
    CODES.iter().find(|(code, _)| is_given(code)).map(|(_, kind)| *kind)
}

pub(super) fn by_status(status: u16) -> ErrorKind {
    match status {
        401 | 403 | 407 => Auth,
        402 => Quota,
        429 => RateLimit,
        498 | 503 | 529 => Overload,
        // 499 is a cancellation on the provider's side, since we are still here.
        408 | 409 | 499.. => Server,
        _ => InvalidRequest,
    }
}
