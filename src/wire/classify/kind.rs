use std::fmt;

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// The class of a failure, whichever provider or transport reported it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
        }

        impl ErrorKind {
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),*];

            /// The name in `snake_case`, for metrics. Spans record it as `error.type`.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    /// Too many requests or tokens for now.
    RateLimit = "rate_limit",
    /// The provider has no capacity for now.
    Overload = "overload",
    /// A fault on the provider's side, or an error inside a 200 that is not known to be final.
    Server = "server_fault",
    /// No connection, or a lost one, before a response.
    Network = "network",
    /// The response went silent. The source is a [`Stalled`](crate::stall::Stalled), or the error of
    /// a timeout layer below.
    Stall = "stall",
    /// The body stopped before the answer had ended properly.
    Cut = "cut",
    /// The model produced something unusable, such as a malformed tool call.
    BadSample = "bad_sample",
    /// Waiting will not help: billing, a daily cap, or a request larger than the rate limit.
    Quota = "quota",
    /// The credentials are missing, wrong or not enough.
    Auth = "auth",
    /// The request cannot succeed as it is.
    InvalidRequest = "invalid_request",
    /// The prompt does not fit the model's context window.
    ContextOverflow = "context_overflow",
    /// The provider's content policy blocked the prompt or the answer.
    ContentFilter = "content_filter",
    /// The server's TLS certificate is not trusted.
    Certificate = "certificate",
    /// A policy rejected the answer, and no retry replaced it.
    Rejected = "rejected",
    /// The answer was stopped because it went round in a loop.
    Repetition = "repetition",
    /// The answer broke off where no continuation can be spliced in faithfully.
    CannotResume = "cannot_resume",
    /// The `call_timeout` expired.
    CallTimeout = "call_timeout",
    /// The body is an HTML page, or in a format that this crate does not read and a reply, events or
    /// a policy's verdict were asked of it.
    UnknownFormat = "unknown_format",
    /// One event is larger than `max_event_bytes`, or too large once it is parsed.
    EventTooLarge = "event_too_large",
    /// More of a response had to be held than `max_held_bytes`.
    ResponseTooLarge = "response_too_large",
    /// The request's body is larger than `max_request_bytes`.
    RequestTooLarge = "request_too_large",
    /// The response's JSON nests deeper than 128 levels.
    TooDeep = "too_deep",
}

impl ErrorKind {
    /// Whether the same request may well succeed after a wait.
    pub fn is_transient(self) -> bool {
        use ErrorKind::*;
        matches!(self, RateLimit | Overload | Server | Network | Stall | Cut)
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.as_str().replace('_', " "))
    }
}
