use std::borrow::Cow;

/// `text` as a JSON string.
pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The place of the first quote after `at`, escaped or not.
#[inline(always)]
pub(super) fn next_quote(text: &[u8], at: u32) -> Option<usize> {
    // Most strings are keys, names or ids, which end before a call to `memchr` would have begun.
    const ONES: u64 = u64::MAX / 0xff;
    let mut at = at as usize + 1;
    for _ in 0..5 {
        let Some(word) = text.get(at..at + 8).and_then(<[u8]>::first_chunk) else { break };
        let word = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'"'));
        // The lowest byte that is zero is the lowest whose top bit is set by the borrow.
        match word.wrapping_sub(ONES) & !word & (ONES << 7) {
            0 => at += 8,
            found => return Some(at + found.trailing_zeros() as usize / 8),
        }
    }
    Some(at + memchr::memchr(b'"', text.get(at..)?)?)
}

/// Whether a backslash at the end of `raw` escapes whatever comes next.
pub(super) fn ends_in_an_escape(raw: &[u8]) -> bool {
    raw.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
}

/// Decodes the inside of a JSON string. Whatever is not valid becomes U+FFFD.
#[inline(always)]
pub(super) fn unescape(raw: &[u8]) -> Cow<'_, str> {
    let raw = str::from_utf8(raw).map_or_else(|_| String::from_utf8_lossy(raw), Cow::Borrowed);
    if memchr::memchr(b'\\', raw.as_bytes()).is_none() { raw } else { decode_escapes(&raw).into() }
}

fn decode_escapes(mut rest: &str) -> String {
    let mut text = String::with_capacity(rest.len());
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
    text
}

/// Splits off a last escape that opens a surrogate pair.
pub(super) fn split_open_pair(raw: &[u8]) -> (&[u8], Option<[u8; 6]>) {
    match raw.split_last_chunk() {
        Some((
            before,
            last @ [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', _, _],
        )) if !ends_in_an_escape(before) => (before, Some(*last)),
        _ => (raw, None),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_quote_is_found_among_any_bytes() {
        for (filler, place) in (0..=u8::MAX).flat_map(|byte| (0..56).map(move |n| (byte, n))) {
            let mut text = [filler; 52].to_vec();
            text.get_mut(place).into_iter().for_each(|byte| *byte = b'"');
            for after in [0, 3, 30, 51, 52] {
                let expected = (after + 1..52).find(|&at| text[at] == b'"');
                assert_eq!(next_quote(&text, after as u32), expected, "{text:?}");
            }
        }
    }
}
