//! Keeps a request's credentials out of logs, prompts and other origins.
//!
//! A key can travel under any name, so only what is known to be harmless is shown or passed on.

use http::{HeaderMap, HeaderName, HeaderValue, Uri, header::HOST};
use percent_encoding::percent_decode_str;

pub(crate) const REDACTED: &str = "[redacted]";

pub(crate) fn is_harmless_header(name: &HeaderName, value: &HeaderValue) -> bool {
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

/// Whether a header or a query parameter of this name proves who the caller is.
pub(crate) fn is_credential(name: &str) -> bool {
    const ENDS: &[&str] = &[
        "authorization",
        "cookie",
        "credential",
        "credentials",
        "key",
        "password",
        "secret",
        "sig",
        "signature",
        "token",
    ];
    let is = |part: &[u8], word: &str| part.eq_ignore_ascii_case(word.as_bytes());
    let name = name.as_bytes();
    (ENDS.iter().any(|end| is(&name[name.len().saturating_sub(end.len())..], end))
        || name.split(|c| b"-_".contains(c)).any(|word| is(word, "auth")))
        && !name.windows("idempotency".len()).any(|part| is(part, "idempotency"))
}

/// The error leaves the value out, since that may be a key.
pub(crate) fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let name = HeaderName::try_from(name).map_err(|_| "a header's name is not valid")?;
    let mut value = HeaderValue::try_from(value.trim())
        .map_err(|_| format!("the value of the `{name}` header has a control character"))?;
    value.set_sensitive(is_credential(name.as_str()));
    Ok((name, value))
}

/// Whether a header is a credential for the provider, or names the account that goes with one.
pub(crate) fn is_of_the_account(name: &HeaderName, value: &HeaderValue) -> bool {
    const NAMES: [&str; 6] = [
        "anthropic-workspace-id",
        "anthropic-user-profile-id",
        "openai-organization",
        "openai-project",
        "chatgpt-account-id",
        "x-goog-user-project",
    ];
    // These headers are credentials for a proxy on the way, so they stay when the key changes.
    const FOR_A_PROXY: [&str; 4] = ["proxy-", "cf-", "helicone-", "x-portkey-"];
    let name = name.as_str();
    (value.is_sensitive() || is_credential(name) || NAMES.contains(&name))
        && !FOR_A_PROXY.iter().any(|start| name.starts_with(start))
}

/// The values in the headers and the query that tell one account from another, in no order.
pub(super) fn account<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> impl Iterator<Item = &'a [u8]> {
    // Cookies and signatures differ for each request, as an AWS signature does after its first comma.
    let lasts = |name: &HeaderName| name != "cookie" && !name.as_str().ends_with("signature");
    let in_headers = headers.iter().filter(move |(name, value)| {
        !is_harmless_header(name, value)
            && (is_credential(name.as_str()) || is_of_the_account(name, value))
            && lasts(name)
    });
    let in_headers = in_headers.map(|(_, value)| value.as_bytes());
    let in_headers = in_headers.map(|key| &key[..memchr::memchr(b',', key).unwrap_or(key.len())]);
    let in_query = parameters(uri).filter(|(name, _)| is_credential(name));
    in_headers.chain(in_query.map(|(_, pair)| pair.as_bytes()))
}

pub(crate) fn origin(uri: &Uri) -> (Option<&str>, Option<String>, u16) {
    let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    (
        uri.scheme_str(),
        uri.host().map(str::to_ascii_lowercase),
        uri.port_u16().unwrap_or(usual_port),
    )
}

/// Each query parameter's name, and the whole `name=value`.
pub(crate) fn parameters(uri: &Uri) -> impl Iterator<Item = (&str, &str)> {
    let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| (pair.split_once('=').map_or(pair, |(name, _)| name), pair))
}

/// For keys that the request does not hold, since a layer below adds them.
pub(crate) fn without_key_shapes(text: &str) -> String {
    without_words(text, |before, word| {
        let prefixed =
            ["sk-", "AIza", "gsk_", "xai-", "hf_"].iter().any(|start| word.starts_with(start));
        let announced = ["Bearer ", "key=", "token="].iter().any(|lead| before.ends_with(lead));
        (prefixed || announced) && word.len() >= 8
    })
}

/// For an error about a key, in which any long word may be that key. Links and the `model` stay.
pub(crate) fn without_long_tokens(text: &str, model: Option<&str>) -> String {
    without_words(text, |before, word| {
        let is_a_link = word.starts_with("//") && before.ends_with(':');
        let word = word.trim_end_matches('.');
        word.len() >= 16 && !is_a_link && Some(word) != model
    })
}

/// `is_secret` gets the text so far, and the next word.
fn without_words(text: &str, is_secret: impl Fn(&str, &str) -> bool) -> String {
    let in_word = |c: char| c.is_ascii_alphanumeric() || "-_.~+/%".contains(c);
    let mut clean = String::with_capacity(text.len());
    for piece in text.split_inclusive(|c| !in_word(c)) {
        let word = piece.trim_end_matches(|c| !in_word(c));
        clean.push_str(if is_secret(&clean, word) { REDACTED } else { word });
        clean.push_str(&piece[word.len()..]);
    }
    clean
}

/// `text` with a NUL in place of each credential in `uri` and `headers`.
pub(crate) fn hide(text: &str, uri: Option<&Uri>, headers: &HeaderMap) -> String {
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
        .and_then(|uri| crate::base::authority::split(uri)?.0)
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
