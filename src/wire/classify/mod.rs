//! Gives every failure one [`ErrorKind`]: error statuses, errors inside a 200, transport errors.
//!
//! 1. A code in the table of `codes.rs` decides. Otherwise the status does, or one that the body names.
//! 2. The words of the codes and the message refine that (`rules.rs`). Links are ignored, and so is
//!    text that is quoted from the request.
//! 3. A quota becomes a rate limit if the server names a short wait, unless the request is larger than
//!    the whole limit, or it is Gemini's daily quota, whose wait is known to be wrong.
//! 4. A 4xx whose body describes a transient failure is retried (`rules::sounds_transient`).

mod codes;
mod envelope;
mod hint;
mod kind;
mod overflow;
mod refusal;
mod report;
mod rules;
mod transport;

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};

pub(super) use self::envelope::{has_error, is_error, may_hold_an_answer};
pub use self::kind::ErrorKind;
use self::report::{OwnWords, Report};
pub(crate) use self::{
    overflow::Overflow,
    refusal::{Blames, Cure, Refusal},
    transport::{causes, from_below},
};
use super::json::Json;
use crate::base::text;

/// A server that names a wait up to this long has a rate limit, and not a spent quota.
const SHORT_WAIT: Duration = Duration::from_secs(120);

/// A classified failure. Its texts are the provider's own: not yet bounded, escaped or redacted.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
    pub(crate) code: Option<String>,
    /// Whether the server said to retry, or not to.
    pub(crate) should_retry: Option<bool>,
    pub(crate) wait: Option<Duration>,
    /// The time until the empty buckets of a rate limit are full, where no wait was named.
    pub(crate) refill: Option<Duration>,
    /// The model is retired or unknown at this target, or cannot serve this request.
    pub(crate) needs_another_model: bool,
    /// The full text, kept only until the user's rules have seen it.
    pub(crate) source: Option<Box<FullText>>,
    /// Present if a repair may cure it. It is never shown, since its texts are not redacted.
    pub(crate) refusal: Option<Box<Refusal>>,
    /// The request alone is larger than the limit that it hit.
    pub(crate) never_fits: bool,
    /// The request provably never reached the server.
    pub(crate) unsent: bool,
    pub(crate) may_have_acted: bool,
    /// The fault is on our side: we are out of file descriptors, say, or our proxy refuses us.
    pub(crate) is_local: bool,
}

/// All that a provider's error says, of which a [`Failure`] keeps one code and one line.
#[derive(Clone, Debug)]
pub(crate) struct FullText {
    pub(crate) codes: Vec<String>,
    /// Its message, and what a router passed on.
    pub(crate) said: String,
}

impl Failure {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            code: None,
            should_retry: None,
            wait: None,
            refill: None,
            needs_another_model: false,
            source: None,
            refusal: None,
            never_fits: false,
            unsent: false,
            may_have_acted: false,
            is_local: false,
        }
    }

    pub(crate) fn no_answer() -> Self {
        Self::new(ErrorKind::BadSample, "the response has neither an answer nor an error")
    }

    pub(crate) fn not_spliceable() -> Self {
        Self::new(ErrorKind::CannotResume, "the continuation is compressed or in another format")
    }

    pub(crate) fn too_much_held(limit: usize) -> Self {
        let message = format!("more than {limit} bytes had to be held (see `max_held_bytes`)");
        Self::new(ErrorKind::ResponseTooLarge, message)
    }
}

/// Classifies a response with an error status, from as much of its body as was inspected.
pub(crate) fn status(
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
    request: &[u8],
    now: SystemTime,
) -> Failure {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let mut report = Report::of_text(body);
    report.status = Some(status.as_u16());
    if let Some(name) = header("x-amzn-errortype") {
        let name = name.split(':').next().and_then(|name| name.rsplit('#').next());
        report.codes.insert(0, name.unwrap_or_default().to_owned());
    }
    if report.message.is_empty() {
        report.message = status.canonical_reason().unwrap_or_default().to_owned();
    }
    let limits = headers.iter().filter(|(name, _)| name.as_str().contains("ratelimit")).take(64);
    report.headers.extend(
        limits.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into()))),
    );
    let said =
        header("x-should-retry").and_then(|said| said.trim().to_ascii_lowercase().parse().ok());
    report.should_retry = said.or(report.should_retry);
    // The server's own clock is the better one to measure its dates by.
    let date = header("date").and_then(|date| httpdate::parse_http_date(date.trim()).ok());
    let now = date.unwrap_or(now);
    report.header_wait = hint::in_headers(headers, now);
    judge(report, request, now)
}

/// Classifies an error that came inside a 200.
pub(super) fn in_band(json: Json<'_>, request: &[u8], now: SystemTime) -> Failure {
    judge(Report::of(json), request, now)
}

/// Classifies an error event whose data is not an object.
pub(super) fn in_band_text(data: &[u8], request: &[u8], now: SystemTime) -> Failure {
    judge(Report::of_text(data), request, now)
}

fn judge(report: Report, request: &[u8], now: SystemTime) -> Failure {
    use ErrorKind::{Auth, InvalidRequest, Overload, Quota, RateLimit, Server};
    let own = OwnWords::new(&report, request);
    let by_status = report.status.map(|status| match status {
        500.. if codes::is_one_of("invalid_request bad_request", &report.kind) => InvalidRequest,
        _ => codes::by_status(status),
    });
    let mut kind = codes::marked(&report.message)
        .unwrap_or_else(|| rules::refine(codes::listed(&report.codes).or(by_status), &own));
    let said =
        [&report.message, &report.upstream].map(|said| text::truncate(said, 4096)).join("\n");
    let cure = matches!(kind, InvalidRequest | Server)
        .then(|| refusal::cure(&[&*own.as_written, &report.codes.join(" ")].join(" ")))
        .flatten();
    let may_be_transient = match kind {
        InvalidRequest => cure.is_none() && report.status != Some(413),
        Auth => {
            codes::listed(&report.codes).is_none()
                && report.status == Some(403)
                && !rules::is_bad_key(&own)
        }
        _ => false,
    };
    if may_be_transient
        && matches!(report.status, None | Some(400..500))
        && rules::sounds_transient(&own, report.named_status)
    {
        kind = Server;
    } else if kind == Quota && report.status >= Some(500) && own.code_has("capacity") {
        // Only under a 5xx: under a 429 the same code means that the account's share is spent.
        kind = Overload;
    }
    // Groq answers 413 to a request that is larger than its whole rate limit.
    let never_fits = matches!(kind, Quota | RateLimit)
        && (report.status == Some(413) || rules::never_fits(&own));

    let in_message =
        (kind.is_transient() || kind == Quota).then(|| hint::in_message(&own.text)).flatten();
    // `RetryInfo` may be the message's figure, rounded down.
    let rounded = |wait: Duration| {
        in_message
            .filter(|more| more.as_secs() == wait.as_secs())
            .map_or(wait, |more| more.max(wait))
    };
    let in_body = report.wait.as_ref().and_then(|wait| hint::until(wait, now)).map(rounded);
    let wait = report.header_wait.or(in_body).or(in_message);
    // Gemini names a few seconds even when the day's quota is gone.
    if never_fits || report.daily && kind.is_transient() {
        kind = Quota;
    } else if kind == Quota && !report.daily && wait.is_some_and(|wait| wait <= SHORT_WAIT) {
        kind = RateLimit;
    }

    let is_limit = wait.is_none() && report.status == Some(429);
    let Report { mut message, counts, field, codes, should_retry, headers, status, .. } = report;
    if kind == ErrorKind::ContextOverflow
        && !counts.is_empty()
        && !message.contains(char::is_numeric)
    {
        message += &format!(" ({counts})");
    }
    let names_model = status == Some(404) && own.text.starts_with("model:");
    let message = if message.is_empty() { "the provider gave no details".into() } else { message };
    let needs_another_model = match kind {
        InvalidRequest => names_model || rules::is_model_gone(&own),
        _ => kind.is_transient() && rules::is_the_models_own(&own),
    };
    let blames = match status {
        Some(404 | 413) => Blames::Attachments,
        None | Some(400 | 422) if kind == InvalidRequest && !needs_another_model => {
            Blames::Anything
        }
        _ => Blames::Nothing,
    };
    let refusal = matches!(kind, InvalidRequest | Server)
        .then(|| Box::new(Refusal { cure, field, said: said.clone(), blames }));
    Failure {
        code: codes.first().cloned(),
        source: Some(Box::new(FullText { codes, said })),
        should_retry,
        wait,
        never_fits,
        refusal,
        refill: is_limit.then(|| hint::refill(&headers, now)).flatten(),
        needs_another_model,
        ..Failure::new(kind, message)
    }
}
