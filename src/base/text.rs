//! Makes untrusted text safe for a log, a status line or a prompt.

use std::borrow::Cow;

const MAX_LINE: usize = 600;

/// At most `max` bytes of `text`, cut at a character boundary.
pub(crate) fn truncate(text: &str, max: usize) -> &str {
    let end = (0..=max.min(text.len())).rev().find(|&i| text.is_char_boundary(i));
    &text[..end.unwrap_or(0)]
}

/// One bounded line in which nothing can steer a terminal or forge a log record.
pub(crate) fn printable(text: &str) -> String {
    printable_or_same(text).into_owned()
}

/// As [`printable`], with no copy of a plain name.
pub(crate) fn printable_or_same(text: &str) -> Cow<'_, str> {
    if is_printable(text) {
        return text.into();
    }
    let mut line = String::new();
    for c in text.trim().chars() {
        if line.len() >= MAX_LINE {
            line.push('…');
            break;
        }
        // The two ranges hold the line separators and the marks that reorder text.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line.into()
}

/// Whether `text` is a short run of visible ASCII, as names and ids are.
pub(crate) fn is_printable(text: &str) -> bool {
    text.len() <= MAX_LINE
        && text.bytes().fold(true, |so_far, byte| so_far & byte.is_ascii_graphic())
}

/// The length of the longest proper prefix of `bytes` that is also its suffix, in linear time.
pub(crate) fn longest_border(bytes: &[u8]) -> usize {
    // Knuth, Morris and Pratt's prefix function.
    let mut borders = vec![0; bytes.len()];
    for (end, byte) in bytes.iter().enumerate().skip(1) {
        let mut border = borders[end - 1];
        while border > 0 && bytes[border] != *byte {
            border = borders[border - 1];
        }
        borders[end] = border + usize::from(bytes[border] == *byte);
    }
    borders.last().copied().unwrap_or(0)
}

/// FNV-1a, which does not depend on how the bytes were split.
pub(crate) fn hash(start: Option<u64>, bytes: &[u8]) -> u64 {
    let start = start.unwrap_or(0xcbf2_9ce4_8422_2325);
    bytes.iter().fold(start, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

/// Whether `word` is one of the words in `list`, which has a space between each two.
pub(crate) fn is_among(list: &str, word: impl AsRef<[u8]>) -> bool {
    // Most words are not, and `contains` is quick to say so.
    let word = str::from_utf8(word.as_ref());
    word.is_ok_and(|word| list.contains(word) && list.split(' ').any(|known| known == word))
}
