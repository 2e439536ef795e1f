use std::borrow::Cow;

/// `text` as a JSON string.
pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Decodes the inside of a JSON string. Whatever is not valid becomes U+FFFD.
pub(super) fn unescape(raw: &[u8]) -> Cow<'_, str> {
    let raw = str::from_utf8(raw).map_or_else(|_| String::from_utf8_lossy(raw), Cow::Borrowed);
    if !raw.contains('\\') {
        return raw;
    }
    let mut text = String::with_capacity(raw.len());
    let mut rest = &*raw;
    while let Some((plain, escaped)) = rest.split_once('\\') {
        text.push_str(plain);
        let mut chars = escaped.chars();
        let escape = chars.next();
        rest = chars.as_str();
        text.extend(escape.map(|escape| match escape {
            'n' => '\n',
            't' => '\t',
            'r' => '\r',
            'b' => '\u{8}',
            'f' => '\u{c}',
            'u' => code_point(&mut rest).unwrap_or(char::REPLACEMENT_CHARACTER),
            other => other,
        }));
    }
    text.push_str(rest);
    Cow::Owned(text)
}

/// Takes the four digits after `\u`, and the second half too if they open a surrogate pair.
fn code_point(rest: &mut &str) -> Option<char> {
    fn unit(text: &str) -> Option<(u16, &str)> {
        Some((u16::from_str_radix(text.get(..4)?, 16).ok()?, &text[4..]))
    }
    let high;
    (high, *rest) = unit(rest)?;
    char::from_u32(high.into()).or_else(|| {
        let (low, after) = unit(rest.strip_prefix("\\u")?)?;
        let pair = char::decode_utf16([high, low]).next()?.ok()?;
        *rest = after;
        Some(pair)
    })
}
