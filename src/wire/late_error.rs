//! A failure, worded for a client that has already had its 200.

use super::{ErrorKind, Failure, json::quote};

/// Where a stream of numbered events stands.
#[derive(Default)]
pub(super) struct Position {
    pub(super) next_number: u64,
    /// The members that name the response, each with a comma after it, once the caller has them.
    pub(super) response: Option<Box<str>>,
}

pub(super) struct LateError {
    pub(super) position: Position,
    /// The request may have taken effect, so nothing in the event may invite a retry.
    pub(super) has_acted: bool,
    pub(super) kind: ErrorKind,
    /// As a JSON string.
    pub(super) message: String,
    /// The provider's own, or else the usual one for the kind.
    pub(super) code: String,
    /// The status that it had, or would have had, as a response.
    pub(super) status: u16,
}

impl LateError {
    pub(super) fn new(
        failure: &Failure,
        status: Option<u16>,
        summary: &str,
        position: Position,
    ) -> Self {
        use ErrorKind::*;
        let has_acted = failure.may_have_acted;
        let (usual_status, usual_code) = match failure.kind {
            RateLimit => (429, "rate_limit_exceeded"),
            Quota => (429, "insufficient_quota"),
            Overload => (503, "server_is_overloaded"),
            Server => (500, "server_error"),
            Auth => (401, "invalid_api_key"),
            ContextOverflow => (400, "context_length_exceeded"),
            InvalidRequest | ContentFilter => (400, failure.kind.as_str()),
            kind => (502, kind.as_str()),
        };
        let status = status.filter(|status| *status >= 400).unwrap_or(usual_status);
        let status = if has_acted { 424 } else { status };
        // Clients choose by the words whether to retry, or to shorten their context.
        let message = match failure.kind {
            _ if has_acted => "the answer failed, and its request may have taken effect".into(),
            RateLimit | Overload | Server => format!("{} (HTTP {status})", failure.message),
            Quota | Auth | ContextOverflow | InvalidRequest | ContentFilter => {
                failure.message.clone()
            }
            Network | Stall | Cut | CannotResume | CallTimeout => {
                format!("connection lost: {summary}")
            }
            _ => summary.to_owned(),
        };
        let code = failure.code.as_deref().unwrap_or(usual_code);
        let code = if has_acted { "may_have_acted" } else { code }.to_owned();
        let kind = if has_acted { InvalidRequest } else { failure.kind };
        Self { position, has_acted, kind, message: quote(&message), code, status }
    }

    /// The members of OpenAI's error object.
    pub(super) fn members(&self) -> String {
        let kind = match self.status {
            429 | 500.. => "server_error",
            _ => "invalid_request_error",
        };
        format!(
            r#""type":"{kind}","code":{},"message":{},"param":null"#,
            quote(&self.code),
            self.message
        )
    }
}
