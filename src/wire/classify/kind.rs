use std::fmt;

/// The class of a failure, whichever provider or transport reported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Too many requests or tokens for now.
    RateLimit,
    /// The provider has no capacity for now.
    Overload,
    /// A fault on the provider's side, or an error inside a 200 that is not known to be final.
    Server,
    /// No connection, or a lost one, before a response.
    Network,
    /// The response went silent. The source is a [`Stalled`](crate::stall::Stalled), or the error of
    /// a timeout layer below.
    Stall,
    /// The body stopped before the answer had ended properly.
    Cut,
    /// The model produced something unusable, such as a malformed tool call.
    BadSample,
    /// Waiting will not help: billing, a daily cap, or a request larger than the rate limit.
    Quota,
    /// The credentials are missing, wrong or not enough.
    Auth,
    /// The request cannot succeed as it is.
    InvalidRequest,
    /// The prompt does not fit the model's context window.
    ContextOverflow,
    /// The provider's content policy blocked the prompt or the answer.
    ContentFilter,
    /// The server's TLS certificate is not trusted.
    Certificate,
    /// A policy rejected the answer, and no retry replaced it.
    Rejected,
    /// The answer was stopped because it went round in a loop.
    Repetition,
    /// The answer broke off where no continuation can be spliced in faithfully.
    CannotResume,
    /// The `call_timeout` expired.
    CallTimeout,
    /// The body is an HTML page, or in a format that this crate does not read and a reply, events or
    /// a policy's verdict were asked of it.
    UnknownFormat,
    /// One event is larger than `max_event_bytes`, or too large once it is parsed.
    EventTooLarge,
    /// More of a response had to be held than `max_held_bytes`.
    ResponseTooLarge,
    /// The request's body is larger than `max_request_bytes`.
    RequestTooLarge,
    /// The response's JSON nests deeper than 128 levels.
    TooDeep,
}

impl ErrorKind {
    pub(crate) const ALL: [Self; 22] = {
        use ErrorKind::*;
        [
            RateLimit,
            Overload,
            Server,
            Network,
            Stall,
            Cut,
            BadSample,
            Quota,
            Auth,
            InvalidRequest,
            ContextOverflow,
            ContentFilter,
            Certificate,
            Rejected,
            Repetition,
            CannotResume,
            CallTimeout,
            UnknownFormat,
            EventTooLarge,
            ResponseTooLarge,
            RequestTooLarge,
            TooDeep,
        ]
    };

    /// Whether the same request may well succeed after a wait.
    pub fn is_transient(self) -> bool {
        use ErrorKind::*;
        matches!(self, RateLimit | Overload | Server | Network | Stall | Cut)
    }

    /// The name in `snake_case`, for metrics. Spans record it as `error.type`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RateLimit => "rate_limit",
            Self::Overload => "overload",
            Self::Server => "server_fault",
            Self::Network => "network",
            Self::Stall => "stall",
            Self::Cut => "cut",
            Self::BadSample => "bad_sample",
            Self::Quota => "quota",
            Self::Auth => "auth",
            Self::InvalidRequest => "invalid_request",
            Self::ContextOverflow => "context_overflow",
            Self::ContentFilter => "content_filter",
            Self::Certificate => "certificate",
            Self::Rejected => "rejected",
            Self::Repetition => "repetition",
            Self::CannotResume => "cannot_resume",
            Self::CallTimeout => "call_timeout",
            Self::UnknownFormat => "unknown_format",
            Self::EventTooLarge => "event_too_large",
            Self::ResponseTooLarge => "response_too_large",
            Self::RequestTooLarge => "request_too_large",
            Self::TooDeep => "too_deep",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.as_str().replace('_', " "))
    }
}
