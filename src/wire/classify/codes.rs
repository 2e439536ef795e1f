//! The one table of what providers' own codes mean, where their words do not say it.

use super::{ErrorKind, ErrorKind::*};
use crate::wire::words;

const QUOTA: &str = "insufficient_quota billing billing_not_active usage_not_included token_limit_exceeded \
    model_capacity_exhausted model_capacity_exceeded service_quota_exceeded arrearage";
const OVERFLOW: &str = "context_length_exceeded exceed_context_size too_many_prompt_tokens";
const AUTH: &str = "invalid_api_key api_key_invalid auth authentication unauthorized unauthenticated \
    permission permission_denied access_denied unrecognized_client expired_token";
const FILTERED: &str = "content_policy_violation image_content_policy_violation content_filter invalid_prompt \
    cyber_policy bio_policy misalignment_policy_violation responsibleaipolicyviolation refusal \
    safety recitation language prohibited_content spii blocklist image_safety \
    image_prohibited_content image_recitation image_other content_blocked";
const BAD_SAMPLE: &str = "tool_use_failed output_parse_failed";
const INVALID: &str = "validation_exception resource_not_found invalid_argument failed_precondition parameter_unknown unimplemented out_of_range \
    missing_thought_signature request_too_large data_residency_mismatch image_parse_error \
    empty_image_file failed_to_download_image";
const RATE_LIMIT: &str = "rate_limit_exceeded rate_limit rate_limited slow_down resource_exhausted \
    throttling";
const OVERLOAD: &str = "overloaded server_is_overloaded service_unavailable unavailable \
    provider_overloaded flex_unavailable capacity_exceeded \
    model_not_ready";
const SERVER: &str = "internal_server_exception model_timeout model_stream_error";

/// Codes, each of which means the same under any status. The first row that has one counts.
const CODES: [(&str, ErrorKind); 9] = [
    (QUOTA, Quota),
    (OVERFLOW, ContextOverflow),
    (AUTH, Auth),
    (FILTERED, ContentFilter),
    (BAD_SAMPLE, BadSample),
    (INVALID, InvalidRequest),
    (RATE_LIMIT, RateLimit),
    (OVERLOAD, Overload),
    (SERVER, Server),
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
    CODES
        .iter()
        .find(|(row, _)| codes.iter().any(|code| is_one_of(row, code)))
        .map(|(_, kind)| *kind)
}

/// Whether `code` is in `row` in any spelling, as `auth`, `auth_error` and `AuthException` are one.
pub(super) fn is_one_of(row: &str, code: &str) -> bool {
    let code = words::squeezed(code);
    row.split(' ').any(|known| {
        code.strip_prefix(&words::squeezed(known))
            .is_some_and(|rest| matches!(rest, "" | "error" | "exception"))
    })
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
