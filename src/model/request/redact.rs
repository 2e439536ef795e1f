//! A request, and text about it, without its credentials.

use std::fmt;

use http::{HeaderMap, Uri, header::HOST};
use percent_encoding::percent_decode_str;

use super::{ModelRequest, secrets::*};

impl ModelRequest {
    /// `text` without this request's credentials, and without anything that looks like an API key.
    ///
    /// Error messages may quote a key or a URL. Pass one through here before it goes into a prompt
    /// or a log. Those of a [`ModelError`](crate::ModelError) have been.
    pub fn redact(&self, text: &str) -> String {
        let hidden = hide(text, Some(self.uri()), self.headers());
        without_key_shapes(&hidden).replace('\0', REDACTED)
    }

    /// `bytes` with the current fallback's key redacted, or `None` if they do not contain it. The
    /// caller must not learn that key from an error.
    pub(crate) fn without_configured_key(&self, bytes: &[u8]) -> Option<String> {
        let target = &self.memory().moved.as_ref()?.target;
        let text = String::from_utf8_lossy(bytes);
        let hidden = hide(&text, target.endpoint.as_ref(), &target.headers);
        (hidden != text).then(|| hidden.replace('\0', REDACTED))
    }
}

/// `text` with a NUL in place of each credential in `uri` and `headers`.
fn hide(text: &str, uri: Option<&Uri>, headers: &HeaderMap) -> String {
    let headers =
        headers.iter().filter(|(name, value)| !is_harmless_header(name, value) && *name != HOST);
    let headers = headers.filter_map(|(name, value)| {
        Some((value.is_sensitive() || is_credential(name.as_str()), value.to_str().ok()?))
    });
    let query =
        uri.into_iter().flat_map(parameters).filter(|(name, _)| !is_harmless_parameter(name));
    let query =
        query.map(|(name, pair)| (is_credential(name), pair.split_once('=').map_or(pair, |p| p.1)));
    let user = uri
        .and_then(user_info)
        .into_iter()
        .flat_map(|info| info.split(':'))
        .map(|part| (true, part));

    let mut secrets = Vec::new();
    for (surely, value) in headers.chain(query).chain(user) {
        // Short values of other fields are ordinary words.
        let shortest = if surely { 4 } else { 16 };
        let words = value.split([' ', ';']).filter(|word| !matches!(*word, "Bearer" | "Basic"));
        for word in words.filter(|word| word.len() >= shortest) {
            // A server may echo it as it read it from a URL, and as its JSON escapes it.
            let decoded = percent_decode_str(word).decode_utf8_lossy();
            secrets.extend([
                word.to_owned(),
                word.replace('+', " "),
                decoded.replace('/', "\\/"),
                decoded.into(),
            ]);
        }
    }
    // Longest first, in case one holds another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "\0"))
}

impl fmt::Debug for ModelRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uri = self.uri();
        let host = crate::base::authority::host_and_port(uri);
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
