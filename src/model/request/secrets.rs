//! Keeps a request's credentials out of logs, prompts and other origins.
//!
//! A key can travel under any name, so only what is known to be harmless is shown or passed on.

use std::fmt;

use http::{HeaderName, HeaderValue, Uri};

use super::ModelRequest;

const REDACTED: &str = "[redacted]";

pub(super) fn is_harmless_header(name: &HeaderName, value: &HeaderValue) -> bool {
    const HARMLESS: &[&str] = &[
        "accept",
        "accept-encoding",
        "anthropic-beta",
        "anthropic-version",
        "content-encoding",
        "content-length",
        "content-type",
        "openai-beta",
        "traceparent",
        "user-agent",
    ];
    !value.is_sensitive() && HARMLESS.contains(&name.as_str())
}

pub(super) fn is_harmless_parameter(name: &str) -> bool {
    matches!(name, "alt" | "api-version" | "beta")
}

pub(super) fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "cookie", "credential", "key", "password", "secret", "sig", "token"]
        .iter()
        .any(|word| name.contains(word))
}

pub(super) fn origin(uri: &Uri) -> (Option<&str>, Option<String>, u16) {
    let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    (
        uri.scheme_str(),
        uri.host().map(str::to_ascii_lowercase),
        uri.port_u16().unwrap_or(usual_port),
    )
}

/// Each query parameter's name, and the whole `name=value`.
pub(super) fn parameters(uri: &Uri) -> impl Iterator<Item = (&str, &str)> {
    let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| (pair.split_once('=').map_or(pair, |(name, _)| name), pair))
}

fn user_info(uri: &Uri) -> Option<&str> {
    Some(uri.authority()?.as_str().rsplit_once('@')?.0)
}

impl ModelRequest {
    /// `text` without this request's credentials, and without anything that looks like an API key.
    ///
    /// Error messages may quote a key or a URL. Pass one through here before it goes into a prompt
    /// or a log. Those of a [`ModelError`](crate::ModelError) have been.
    pub fn redact(&self, text: &str) -> String {
        let headers =
            self.headers().iter().filter(|(name, value)| !is_harmless_header(name, value));
        let headers =
            headers.filter(|(name, _)| *name != http::header::HOST).filter_map(|(name, value)| {
                Some((value.is_sensitive() || is_credential(name.as_str()), value.to_str().ok()?))
            });
        let query = parameters(self.uri()).filter(|(name, _)| !is_harmless_parameter(name));
        let query = query
            .map(|(name, pair)| (is_credential(name), pair.split_once('=').map_or(pair, |p| p.1)));
        let user = user_info(self.uri())
            .into_iter()
            .flat_map(|info| info.split(':'))
            .map(|part| (true, part));

        let mut secrets = Vec::new();
        for (surely, value) in headers.chain(query).chain(user) {
            // Short values of other fields are ordinary words.
            let shortest = if surely { 4 } else { 16 };
            let words = value.split([' ', ';']).filter(|word| !matches!(*word, "Bearer" | "Basic"));
            secrets.extend(words.filter(|word| word.len() >= shortest));
        }
        // Longest first, in case one holds another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let text =
            secrets.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, "\0"));
        without_key_shapes(&text).replace('\0', REDACTED)
    }
}

/// For keys that the request does not hold, since a layer below adds them.
fn without_key_shapes(text: &str) -> String {
    let in_word = |c: char| c.is_ascii_alphanumeric() || "-_.~+/%".contains(c);
    let mut clean = String::with_capacity(text.len());
    for piece in text.split_inclusive(|c| !in_word(c)) {
        let word = piece.trim_end_matches(|c| !in_word(c));
        let prefixed =
            ["sk-", "AIza", "gsk_", "xai-", "hf_"].iter().any(|start| word.starts_with(start));
        let announced = ["Bearer ", "key=", "token="].iter().any(|lead| clean.ends_with(lead));
        let is_key = (prefixed || announced) && word.len() >= 8;
        clean.push_str(if is_key { REDACTED } else { word });
        clean.push_str(&piece[word.len()..]);
    }
    clean
}

impl fmt::Debug for ModelRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uri = self.uri();
        let host = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let query: Vec<_> = parameters(uri)
            .map(|(name, pair)| match pair.contains('=') {
                _ if is_harmless_parameter(name) => pair.to_owned(),
                true => format!("{name}={REDACTED}"),
                false => REDACTED.to_owned(),
            })
            .collect();
        let headers: Vec<_> = (self.headers().iter())
            .map(|(name, value)| {
                let shown = value.to_str().ok().filter(|_| is_harmless_header(name, value));
                (name, shown.unwrap_or(REDACTED))
            })
            .collect();
        f.debug_struct("ModelRequest")
            .field("method", self.method())
            .field("host", &host.unwrap_or_default())
            .field("path", &uri.path())
            .field("query", &query)
            .field("headers", &headers)
            .field("body_bytes", &self.body().len())
            .finish_non_exhaustive()
    }
}
