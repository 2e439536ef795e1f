//! The class of an error by its codes and status.

use super::{ErrorKind, ErrorKind::*, Report};

pub(super) fn kind(report: &Report) -> ErrorKind {
    // DeepSeek puts `invalid_request_error` in the *code* of every error, so a type outranks it.
    let counts = |code: &&String| {
        *code != "invalid_request_error" || report.kind.is_empty() || report.kind == **code
    };
    let codes: Vec<_> =
        report.codes.iter().filter(counts).map(|code| code.to_ascii_lowercase()).collect();
    let find = |table: fn(&str) -> Option<ErrorKind>| codes.iter().find_map(|code| table(code));
    let by_status = report.status.map(|status| match status {
        500.. if report.kind == "invalid_request_error" => InvalidRequest,
        _ => by_status(status),
    });
    match find(lasting).or(report.daily.then_some(Quota)).or_else(|| find(passing)) {
        // Groq's way to say that a request is larger than the rate limit.
        Some(RateLimit) if report.status == Some(413) => Quota,
        specific => specific.or(by_status).or_else(|| find(general)).unwrap_or(Server),
    }
}

/// Codes that mean the same under any status, and that waiting does not cure.
fn lasting(code: &str) -> Option<ErrorKind> {
    Some(match code {
        "insufficient_quota"
        | "credit_balance_exhausted"
        | "billing_not_active"
        | "billing_error"
        | "billing_hard_limit_reached"
        | "payment_required"
        | "usage_limit_reached"
        | "usage_not_included"
        | "organization_usage_limit_exceeded"
        | "quota_exhausted"
        | "token_limit_exceeded"
        | "insufficient_g1_credits_balance"
        | "model_capacity_exhausted"
        | "model_capacity_exceeded"
        | "servicequotaexceededexception" => Quota,
        _ if code.contains("_spend_limit_") => Quota,
        "context_length_exceeded" | "exceed_context_size_error" | "too_many_prompt_tokens" => {
            ContextOverflow
        }
        "invalid_api_key"
        | "api_key_invalid"
        | "authentication_error"
        | "authentication"
        | "unauthenticated"
        | "permission_error"
        | "permission_denied"
        | "accessdeniedexception" => Auth,
        "content_policy_violation"
        | "image_content_policy_violation"
        | "content_filter"
        | "invalid_prompt"
        | "cyber_policy"
        | "bio_policy"
        | "misalignment_policy_violation"
        | "responsibleaipolicyviolation"
        | "refusal" => ContentFilter,
        "tool_use_failed" | "output_parse_failed" => BadSample,
        "validationexception" | "resourcenotfoundexception" | "request_too_large" => InvalidRequest,
        _ => return None,
    })
}

/// Codes that mean the same under any status, and that pass with time.
fn passing(code: &str) -> Option<ErrorKind> {
    Some(match code {
        "rate_limit_exceeded"
        | "rate_limit_error"
        | "rate_limited"
        | "slow_down"
        | "resource_exhausted"
        | "throttlingexception" => RateLimit,
        "overloaded_error"
        | "server_is_overloaded"
        | "service_unavailable_error"
        | "unavailable"
        | "unavailable_error"
        | "provider_overloaded"
        | "flex_unavailable"
        | "capacity_exceeded"
        | "serviceunavailableexception"
        | "modelnotreadyexception" => Overload,
        "internalserverexception" | "modeltimeoutexception" | "modelstreamerrorexception" => Server,
        _ => return None,
    })
}

/// Codes that servers use loosely. They count only where there is no status.
fn general(code: &str) -> Option<ErrorKind> {
    let invalid = ["invalid_", "unsupported_", "badrequest", "bad_request"];
    let faults =
        ["not_found", "too_large", "too_long", "too_small", "precondition", "unprocessable"];
    let bad_image = ["image_parse_error", "empty_image_file", "failed_to_download_image"];
    (invalid.iter().any(|start| code.starts_with(start))
        || faults.iter().any(|fault| code.contains(fault))
        || bad_image.contains(&code))
    .then_some(InvalidRequest)
}

fn by_status(status: u16) -> ErrorKind {
    match status {
        401 | 403 | 407 => Auth,
        402 => Quota,
        429 => RateLimit,
        498 | 503 | 529 => Overload,
        408 | 409 | 500.. => Server,
        _ => InvalidRequest,
    }
}
