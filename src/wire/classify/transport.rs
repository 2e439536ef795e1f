//! Errors from the client below.
//!
//! They are told apart by their texts. Most of the types are private, and a downcast to the
//! public ones would work only for the version of hyper, h2 or rustls that this crate had named.

use std::{error::Error, io};

use super::{ErrorKind, Failure};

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
/// Each is the whole text of one cause. A server's words may stand inside any other.
const UNSENT: &[&str] = &[
    "client error (Connect)",
    "tcp connect error",
    "dns error",
    // HTTP/2's `REFUSED_STREAM`, and a `GOAWAY` that leaves this stream out.
    "stream error received: refused stream before processing any application logic",
    "connection error received: not a result of an error",
    // tower's `LoadShed`.
    "service overloaded",
];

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

/// Classifies an error that came before the response head, or else `in_body`.
pub(crate) fn transport(error: &(dyn Error + 'static), in_body: bool) -> Failure {
    let mut texts: Vec<_> = causes(error).map(ToString::to_string).collect();
    texts.dedup();
    let message = texts.join(": ");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let kind = if in_body {
        ErrorKind::Cut
    } else if says(BAD_CERTIFICATE) {
        ErrorKind::Certificate
    } else if says(BAD_REQUEST) || says(BAD_PROXY) {
        ErrorKind::InvalidRequest
    } else if says(PROXY_WANTS_A_KEY) {
        ErrorKind::Auth
    } else {
        ErrorKind::Network
    };
    let mut io_errors = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    let refused = io_errors.any(|io| io.kind() == io::ErrorKind::ConnectionRefused);
    let unsent = refused || texts.iter().any(|text| UNSENT.contains(&text.as_str()));
    Failure {
        unsent: unsent && !in_body,
        is_local: says(LOCAL) || says(PROXY_WANTS_A_KEY),
        ..Failure::new(kind, message)
    }
}
