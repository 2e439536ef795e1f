//! Errors from the service below.
//!
//! They are told apart by their texts. Most of the types are private, and a downcast to the
//! public ones would work only for the version of hyper, h2 or rustls that this crate had named.

use std::{error::Error, io, time::SystemTime};

use http::StatusCode;

use super::{ErrorKind, Failure, codes, judge, report::Report};

const BAD_CERTIFICATE: &[&str] = &["invalid peer certificate", "certificate verify failed"];
const BAD_REQUEST: &[&str] =
    &["invalid URL", "client error (User", "builder error", "unsupported scheme"];
const BAD_PROXY: &[&str] = &["must be an http:// URL", "unknown proxy scheme"];
const PROXY_WANTS_A_KEY: &[&str] =
    &["proxy authorization required", "proxy authentication required"];
const LOCAL: &[&str] = &[
    "Too many open files",
    "No file descriptors available",
    "Cannot allocate memory",
    "No buffer space available",
    "assign requested address",
];
/// Errors that prove that a request was never sent. Each must match the whole text of a cause,
/// since a longer text may quote the server.
const UNSENT: &[&str] = &[
    "client error (Connect)",
    "tcp connect error",
    "dns error",
    // HTTP/2's `REFUSED_STREAM`, and a `GOAWAY` that leaves this stream out.
    "stream error received: refused stream before processing any application logic",
    "connection error received: not a result of an error",
];
/// tower's `LoadShed`.
const SHED: &[&str] = &["service overloaded"];
/// tower's `Timeout`, and tower-http's `TimeoutBody`.
const TIMED_OUT: &[&str] =
    &["request timed out", "data was not received within the designated timeout"];

/// An error and its causes, outermost first.
pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    let next = |error: &&'a (dyn Error + 'static)| match error.downcast_ref::<io::Error>() {
        // `io::Error::source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => (*error).source(),
    };
    // A chain may loop.
    std::iter::successors(Some(error), next).take(32)
}

/// Classifies an error of the service below, which came before its response or else `in_body`.
pub(crate) fn from_below(error: &(dyn Error + 'static), in_body: bool, is_http: bool) -> Failure {
    if let Some(failure) = known(error, in_body) {
        return failure;
    }
    let message = texts(error).join(": ");
    let mut report = Report::of_text(message.as_bytes());
    report.status = report.status.or(quoted_status(&message));
    report.codes.extend(quoted_codes(&message).filter(|_| !is_http));
    let said = judge(report, &[], SystemTime::now());
    // An HTTP client's own errors are about the connection, even those that say "invalid".
    match said.kind {
        _ if in_body && is_http => Failure::new(ErrorKind::Cut, message),
        ErrorKind::Server | ErrorKind::InvalidRequest if is_http => {
            Failure::new(ErrorKind::Network, message)
        }
        _ => said,
    }
}

/// `None` if the error's texts are not known to be those of a transport or a tower layer.
fn known(error: &(dyn Error + 'static), in_body: bool) -> Option<Failure> {
    let texts = texts(error);
    let message = texts.join(": ");
    let is = |wholes: &[&str]| texts.iter().any(|text| wholes.contains(&text.as_str()));
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let io_kinds: Vec<_> =
        causes(error).filter_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind())).collect();
    let is_io = io_kinds.iter().any(|kind| *kind != io::ErrorKind::Other);
    let unsent = io_kinds.contains(&io::ErrorKind::ConnectionRefused) || is(UNSENT) || is(SHED);
    let kind = if is(TIMED_OUT) {
        ErrorKind::Stall
    } else if is(SHED) {
        ErrorKind::Overload
    } else if in_body {
        is_io.then_some(ErrorKind::Cut)?
    } else if says(BAD_CERTIFICATE) {
        ErrorKind::Certificate
    } else if says(BAD_REQUEST) || says(BAD_PROXY) {
        ErrorKind::InvalidRequest
    } else if says(PROXY_WANTS_A_KEY) {
        ErrorKind::Auth
    } else if unsent || says(LOCAL) || is_io {
        ErrorKind::Network
    } else {
        return None;
    };
    Some(Failure {
        unsent: unsent && !in_body,
        is_local: says(LOCAL) || says(PROXY_WANTS_A_KEY) || is(SHED),
        ..Failure::new(kind, message)
    })
}

fn texts(error: &(dyn Error + 'static)) -> Vec<String> {
    let mut texts: Vec<_> = causes(error).map(ToString::to_string).collect();
    texts.dedup();
    texts
}

/// The HTTP status that an SDK's error quotes, as in `status code: 429` or `401 Unauthorized`.
fn quoted_status(message: &str) -> Option<u16> {
    let words: Vec<_> =
        message.split(|c: char| !c.is_alphanumeric()).filter(|w| !w.is_empty()).collect();
    words.iter().enumerate().find_map(|(place, word)| {
        let status =
            word.parse::<StatusCode>().ok().filter(|s| (400..600).contains(&s.as_u16()))?;
        let is_announced = words[..place].last().is_some_and(|before| {
            ["status", "code", "http"].iter().any(|lead| before.eq_ignore_ascii_case(lead))
        });
        let has_its_name = status
            .canonical_reason()
            .is_some_and(|name| message.contains(&format!("{word} {name}")));
        (is_announced || has_its_name).then_some(status.as_u16())
    })
}

/// The known codes that an SDK's error quotes, as gRPC's and AWS's do. An ordinary word is none.
fn quoted_codes(message: &str) -> impl Iterator<Item = String> {
    let words = message.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').take(64);
    let is_a_name = |word: &&str| {
        word.bytes().skip(1).any(|c| c.is_ascii_uppercase() || c == b'_')
            || word.eq_ignore_ascii_case("unauthenticated")
    };
    words
        .filter(is_a_name)
        .map(str::to_owned)
        .filter(|name| codes::listed(std::slice::from_ref(name)).is_some())
}
