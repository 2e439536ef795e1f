//! What a message's words add to its codes.

use std::{cell::OnceCell, time::Duration};

use memchr::memmem;

use super::{ErrorKind, ErrorKind::*, Report, hint};

/// A gateway's word for an upstream failure whose details were lost.
pub(super) const NO_DETAILS: &str = "unknown error (no error details in response)";

const OVERFLOW: &[&str] = &[
    "maximum context length",
    "maximum prompt length",
    "exceed the configured limit",
    "prompt is too long",
    "prompt too long",
    "exceed context limit",
    "exceeds the context",
    "exceeds the maximum number of tokens allowed",
    "longer than the maximum model length",
    "exceeds the available context size",
    "longer than the context length",
    "input is too long",
    "too many input tokens",
];
// Not "exceeded your current quota": Gemini says that of an ordinary rate limit.
const BILLING: &[&str] =
    &["credit balance is too low", "reached your specified", "insufficient balance"];
const CAPS: &[&str] = &["request too large for", "per day", "per-day"];
const BAD_KEY: &[&str] = &["api key not valid", "incorrect api key"];
const FILTERED: &[&str] = &[
    "content filtering policy",
    "content management policy",
    "responsibleaipolicyviolation",
    "requires moderation",
];

pub(super) struct Message<'a> {
    /// In lower case.
    text: String,
    /// A validation error may quote the request.
    may_quote: bool,
    request: &'a [u8],
    lower_request: OnceCell<Vec<u8>>,
}

impl<'a> Message<'a> {
    pub(super) fn new(report: &Report, request: &'a [u8]) -> Self {
        let may_quote = matches!(report.status, Some(400 | 404 | 422));
        Self {
            text: report.message.to_ascii_lowercase(),
            may_quote,
            request,
            lower_request: OnceCell::new(),
        }
    }

    pub(super) fn refine(&self, kind: ErrorKind) -> ErrorKind {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| self.says(phrase));
        match kind {
            InvalidRequest | Auth | Quota if says(&[NO_DETAILS]) => Server,
            RateLimit if says(CAPS) || says(BILLING) || self.says_limit_is_zero() => Quota,
            InvalidRequest | Server | Overload if says(OVERFLOW) => ContextOverflow,
            InvalidRequest | Server | Auth if says(BILLING) => Quota,
            InvalidRequest | Server | Auth if says(FILTERED) => ContentFilter,
            InvalidRequest if says(BAD_KEY) => Auth,
            Server if says(&["overloaded", "server busy"]) => Overload,
            kind => kind,
        }
    }

    pub(super) fn wait(&self) -> Option<Duration> {
        hint::in_message(&self.text)
    }

    /// Whether the server says `phrase` in its own voice.
    fn says(&self, phrase: &str) -> bool {
        let Some(at) = self.text.find(phrase) else { return false };
        let in_request = || {
            let request = self.lower_request.get_or_init(|| self.request.to_ascii_lowercase());
            memmem::find(request, phrase.as_bytes()).is_some()
        };
        !self.may_quote || at == 0 || !ends_in_quote(&self.text[..at]) && !in_request()
    }

    fn says_limit_is_zero(&self) -> bool {
        self.text.split("limit: 0").skip(1).any(|after| {
            !after.strip_prefix('.').unwrap_or(after).starts_with(|c: char| c.is_ascii_digit())
        })
    }
}

/// Whether `text` opens a quotation that it does not close.
fn ends_in_quote(text: &str) -> bool {
    // A router's message may wrap the upstream's JSON, whose message is the server's own voice.
    let text = ["\"message\":\"", "\"message\": \""]
        .iter()
        .fold(text, |t, key| t.rsplit(key).next().unwrap_or(t));
    let (mut open, mut previous) = (None, ' ');
    for c in text.chars() {
        match open {
            Some(quote) if c == quote => open = None,
            // After a letter it is an apostrophe.
            None if matches!(c, '\'' | '"' | '`') && !previous.is_alphanumeric() => open = Some(c),
            _ => {}
        }
        previous = c;
    }
    open.is_some()
}
