use std::time::Duration;

use super::hint;
use crate::{
    base::text,
    wire::json::{Index, Json},
};

/// What an error body says, in whichever provider's envelope.
#[derive(Default)]
pub(super) struct Report {
    pub(super) message: String,
    /// Every code, type and reason in it, the most specific first.
    pub(super) codes: Vec<String>,
    /// Its `type`, which is also among the codes.
    pub(super) kind: String,
    /// The HTTP status, or else one that the body names.
    pub(super) status: Option<u16>,
    pub(super) wait: Option<Duration>,
    pub(super) should_retry: Option<bool>,
    /// Google's details name a quota for the day.
    pub(super) daily: bool,
}

impl Report {
    /// The most that is read of a message.
    const INSPECTED: usize = 64 << 10;

    /// Reads a body that may or may not be JSON.
    pub(super) fn of_text(body: &[u8]) -> Self {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
        // A server that has begun to think in events may send its error as one.
        let framed = body.starts_with(b"data:") || body.starts_with(b"event:");
        let mut lines = body.split(|&byte| byte == b'\n').filter(|_| framed);
        let data = lines.find_map(|line| line.strip_prefix(b"data:")).unwrap_or(body);
        match Index::default().parse(data) {
            Ok(json) if json.is_array() => Self::of(json.first()),
            Ok(json) if json.is_object() => Self::of(json),
            _ => Self::of_beginning(data).unwrap_or_else(|| Self {
                message: String::from_utf8_lossy(data).into_owned(),
                ..Self::default()
            }),
        }
    }

    /// Reads the whole members of an object that is too long to inspect, as Groq's is when it
    /// quotes what the model wrote.
    fn of_beginning(data: &[u8]) -> Option<Self> {
        let whole_members = &data[..memchr::memmem::rfind(data, b",\"")?];
        ["}", "}}"].into_iter().find_map(|close| {
            let closed = [whole_members, close.as_bytes()].concat();
            Index::default().parse(&closed).ok().map(Self::of)
        })
    }

    pub(super) fn of(root: Json<'_>) -> Self {
        let nested = root.get("error").or(root.get("detail"));
        let error = if nested.is_object() { nested } else { root };
        let [message, code, kind, status, details, metadata, availability] = error.pick([
            "message",
            "code",
            "type",
            "status",
            "details",
            "metadata",
            "availability",
        ]);
        let message = message.or(nested);
        let is_structured = message.exists() && !message.is_string();
        let message = if is_structured { message.source() } else { message.text() };

        let specific = [
            details.get("error_code"),
            metadata.get("error_type"),
            error.get("error_type").or(root.get("error_type")),
        ];
        let reasons = details.items().take(16).map(|detail| detail.get("reason"));
        let general = [error.at(&["innererror", "code"]), code, status, kind, root.get("__type")];
        let codes = specific.into_iter().chain(reasons).chain(general).filter_map(Json::scalar);
        let as_status =
            |json: Json<'_>| json.scalar()?.parse().ok().filter(|n| (400..600).contains(n));

        let violations = details.items().flat_map(|detail| detail.get("violations").items());
        let mut quotas = violations.map(|violation| violation.get("quotaId").text());
        let delay =
            details.items().map(|detail| detail.get("retryDelay")).find(|delay| delay.exists());
        let wait = delay.unwrap_or(availability.get("retry_after")).scalar();
        Self {
            message: text::truncate(&message, Self::INSPECTED).to_owned(),
            codes: codes.map(|code| text::truncate(&code, 200).to_owned()).collect(),
            kind: text::truncate(&kind.text(), 200).to_owned(),
            status: [code, error.get("status_code"), status].into_iter().find_map(as_status),
            wait: wait.and_then(|wait| hint::in_seconds(&wait)),
            should_retry: availability.get("retryable").bool(),
            daily: quotas.any(|quota| quota.contains("PerDay") || quota.contains("Daily")),
        }
    }
}
