//! What the delivered text says about where it ends.

use memchr::memmem;

/// A match of fewer characters may be chance.
pub(super) const MIN_CHARS: usize = 16;
pub(super) const QUOTED_CHARS: usize = 32;
/// No model can be trusted to count out a longer repeat.
const MAX_BYTES: usize = 4096;

/// The end of the delivered text that marks the seam, and the words that ask for it.
#[derive(Clone)]
pub(super) struct Anchor {
    /// The shortest end of the text, trailing whitespace aside, that has [`MIN_CHARS`] or more and
    /// stands in it only once.
    pub(super) text: String,
    /// Ends in `text`.
    pub(super) quote: String,
}

impl Anchor {
    /// For a `turn` whose answer begins at `start`, after the request's own prefill. The quote has
    /// `quoted` characters or a few more.
    pub(super) fn of(turn: &str, start: usize, quoted: usize) -> Option<Self> {
        let known = turn.trim();
        let answer = turn[start..].trim().chars().take(MIN_CHARS).count();
        let ends = known.char_indices().rev().map(|(at, _)| &known[at..]);
        let ends: Vec<_> = ends.take_while(|end| end.len() <= MAX_BYTES).collect();
        let repeats = |end: &&str| {
            memmem::find(known.as_bytes(), end.as_bytes()) != Some(known.len() - end.len())
        };
        let place = ends.partition_point(repeats).max(answer.saturating_sub(1));
        // The anchor must not begin with a character that a preface could end with.
        let is_solid = |end: &&str| {
            *end == known || !end.starts_with(|c: char| c.is_whitespace() || ".:…".contains(c))
        };
        let place = place + ends.get(place..)?.iter().position(is_solid)?;
        let text = ends[place].to_owned();

        // A quotation mark just before the quote would hide one that the model adds.
        let before = |end: &str| known[..known.len() - end.len()].chars().next_back();
        let is_start = |end: &&&str| {
            !end.starts_with(char::is_whitespace) && !before(end).is_some_and(is_quote_mark)
        };
        let starts = || ends[place.max(quoted - 1).min(ends.len() - 1)..].iter().filter(is_start);
        let word =
            starts().take(QUOTED_CHARS).find(|end| before(end).is_none_or(char::is_whitespace));
        Some(Self {
            quote: word.or(starts().next()).map_or(text.clone(), |&quote| quote.into()),
            text,
        })
    }
}

fn is_quote_mark(c: char) -> bool {
    "\"'“”‘’„«»「」".contains(c)
}

pub(super) fn has_open_fence(text: &str) -> bool {
    text.lines().filter(|line| line.trim_start().starts_with("```")).count() % 2 == 1
}

/// Whether an answer can end here: after a sentence, a closed fence or a whole JSON value.
pub(super) fn reads_as_finished(text: &str) -> bool {
    let text = text.trim();
    let bare = text.trim_end_matches(|c| is_quote_mark(c) || ")*_".contains(c));
    let ends_sentence = match bare.strip_suffix('.') {
        // Not a list's number, half a decimal, or an ellipsis.
        Some(words) => !words.ends_with(|c: char| c.is_ascii_digit() || c == '.'),
        None => bare.ends_with(['!', '?', '。', '！', '？', '؟', '।']),
    };
    if text.starts_with(['{', '[']) {
        return serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    }
    let count = |sign| text.rsplit('\n').next().unwrap_or_default().matches::<char>(sign).count();
    let is_closed = count('"') % 2 == 0
        && [('(', ')'), ('[', ']'), ('{', '}')]
            .iter()
            .all(|&(open, close)| count(open) <= count(close));
    !has_open_fence(text) && (ends_sentence && is_closed || text.ends_with("```"))
}
