//! Finds the seam: the place in a continuation where repeated text ends and new text begins. If it
//! cannot be found, the continuation fails.
//!
//! Before the anchor there may be only delivered text, and a short preface, ellipsis or code fence.
//! No preface is allowed if the whole answer is shorter than [`MIN_CHARS`]. A continuation also fails
//! if it wraps itself in quotation marks, copies the instruction, or writes the quote again straight
//! after the seam. That last check misses a model that first writes [`MAX_PREFACE`] bytes with no
//! letter or digit.

use std::{mem, sync::OnceLock};

use memchr::memmem;

use crate::base::text::longest_border;

/// The most that may stand before the repeated text.
const MAX_PREFACE: usize = 200;
/// What follows the quoted words in the request. A small model may copy that too.
pub(crate) const AFTER_QUOTE: &str = "\" and go on from there";

/// Every `turn` here is the request's own prefill, if it has one, and then all delivered text. It
/// stays the same until the first new text comes out.
#[derive(Default)]
pub(super) struct Seam {
    /// `None` after a prefill, where the model cannot lose its place.
    anchor: Option<Anchor>,
    /// Where the answer begins in the turn.
    start: usize,
    pub(super) state: State,
    pub(super) held: String,
    /// How much whitespace the continuation began with.
    space: usize,
    /// Whether it begins as the next piece of the sentence, once that is known.
    is_next: OnceLock<bool>,
    /// The model opened a code fence that the answer did not have, and may close it at the end.
    fenced: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Seeking,
    /// The seam is known, and nothing but whitespace has followed.
    Found,
    Joined,
    Lost,
}

/// Where the new text begins, as far as the continuation shows.
enum Position {
    /// The new text begins at this place in it.
    At(usize),
    /// The same, inside a fence of the model's own.
    Fenced(usize),
    NotYet,
    Lost,
}

impl Seam {
    pub(super) fn new(anchor: Option<Anchor>, start: usize) -> Self {
        Self { anchor, start, ..Self::default() }
    }

    /// Whether later text would go straight through.
    pub(super) fn is_open(&self) -> bool {
        self.state == State::Joined && !self.fenced
    }

    /// Takes the next piece, and returns the text that is now known to be new.
    pub(super) fn push(&mut self, turn: &str, piece: &str) -> String {
        let seen = self.held.len();
        self.held.push_str(piece);
        if self.state == State::Seeking {
            if self.space == seen {
                self.space += piece.len() - piece.trim_start().len();
            }
            self.seek(turn, seen, self.held.len() > turn.len() + MAX_PREFACE);
        }
        let may_close = |c: char| c.is_whitespace() || self.fenced && c == '`';
        let solid = !piece.chars().all(may_close);
        let kept = self.fenced;
        // A long run of signs, such as a table's rule, is not held back for a word that may follow.
        let may_loop = |end: &str| {
            self.held.len() < MAX_PREFACE + end.len()
                && end.starts_with(from_first_word(&self.held))
        };
        let may_echo = self.anchor.is_some()
            && self.state == State::Found
            && solid
            && (AFTER_QUOTE.starts_with(self.held.trim_start())
                || self.quoted_ends().any(may_loop));
        if self.state == State::Found && solid && !may_echo && !self.held.trim_start().is_empty() {
            self.join(turn);
        }
        if self.state != State::Joined || kept && !solid {
            return String::new();
        }
        let new = self.held.trim_end_matches(|c: char| kept && (c.is_whitespace() || c == '`'));
        let kept = self.held.split_off(new.len());
        mem::replace(&mut self.held, kept)
    }

    /// The continuation has ended. Returns what was still held back.
    pub(super) fn finish(&mut self, turn: &str) -> String {
        if self.state == State::Seeking {
            self.seek(turn, self.held.len(), true);
        }
        if self.fenced && has_open_fence(&[turn, &self.held].concat()) {
            let before = self.held.trim_end().strip_suffix("```").map(str::trim_end);
            self.held.truncate(before.map_or(self.held.len(), str::len));
        }
        if self.state == State::Found {
            self.join(turn);
        }
        if self.state == State::Lost { String::new() } else { mem::take(&mut self.held) }
    }

    /// Whether the model closed its own fence in the middle of what the caller got.
    pub(super) fn left_a_fence(&self, turn: &str) -> bool {
        self.fenced && has_open_fence(turn)
    }

    /// `seen` bytes were there the last time. With `last`, no more are waited for.
    fn seek(&mut self, turn: &str, seen: usize, last: bool) {
        let position = match &self.anchor {
            _ if self.space == self.held.len() && last => Position::At(0),
            _ if self.space == self.held.len() => Position::NotYet,
            Some(anchor) => self.after_user_turn(turn, anchor, seen, last),
            None => self.after_prefill(turn, seen, last),
        };
        self.state = match position {
            Position::At(at) | Position::Fenced(at) => {
                self.held.drain(..at);
                self.fenced = matches!(position, Position::Fenced(_));
                State::Found
            }
            Position::NotYet => State::Seeking,
            Position::Lost => State::Lost,
        };
    }

    fn after_user_turn(&self, turn: &str, anchor: &Anchor, seen: usize, last: bool) -> Position {
        let known = turn.trim_end();
        let written = &self.held[self.space..];
        if written.starts_with(&anchor.text) {
            return Position::At(self.space + anchor.text.len());
        } else if written.len() < 4 && written.starts_with('.') && !last {
            // It may be an ellipsis.
            return Position::NotYet;
        }
        let is_next = *self.is_next.get_or_init(|| is_plainly_next(turn, &self.held));
        let its_start = start_of(written);
        // After a space, a capital or a sign may still begin a preface.
        let is_plain = self.space == 0
            || written.starts_with(|c: char| c.is_lowercase() || c.is_ascii_digit());
        if is_next
            && is_plain
            && seen < self.space + its_start.len() + 4
            && !known.contains(its_start)
        {
            return Position::At(0);
        }
        let too_late = self.space + MAX_PREFACE + anchor.quote.len();
        let last = last
            || is_next && (seen..self.held.len()).contains(&too_late) && !known.contains(its_start);

        let from = seen.saturating_sub(anchor.text.len());
        let found = memmem::find(&self.held.as_bytes()[from..], anchor.text.as_bytes());
        match found.map(|at| self.at_anchor(known, anchor, from + at + anchor.text.len())) {
            None if !last => Position::NotYet,
            // It used a phrase again, unless that was the answer's beginning or all that it wrote.
            None | Some(Position::Lost) if is_next => {
                let begins = self.beginnings(turn).iter().any(|text| text.starts_with(its_start));
                let repeats = is_long(its_start) && (begins || known.contains(written.trim_end()));
                if repeats { Position::Lost } else { Position::At(0) }
            }
            position => position.unwrap_or(Position::Lost),
        }
    }

    /// The anchor ends at `end`. Only delivered text may come before it, after a preface at most.
    fn at_anchor(&self, known: &str, anchor: &Anchor, end: usize) -> Position {
        let written = &self.held[..end];
        let same = written.bytes().rev().zip(known.bytes().rev()).take_while(|(a, b)| a == b);
        let room = if is_long(&anchor.text) { MAX_PREFACE } else { 0 };
        // The end of a preface may happen to match too, so the repeat can begin at several places.
        let mut starts = end - same.count()..=(end - anchor.text.len()).min(self.space + room);
        let fits = |&start: &usize| {
            let preface = written.get(self.space.min(start)..start);
            preface.is_some_and(|preface| is_preface(preface, end - start >= anchor.quote.len()))
        };
        let Some(start) = starts.find(fits) else { return Position::Lost };
        let was_open = has_open_fence(&known[..known.len() - (end - start)]);
        if has_open_fence(&written[..start]) && !was_open {
            Position::Fenced(end)
        } else {
            Position::At(end)
        }
    }

    fn after_prefill(&self, turn: &str, seen: usize, last: bool) -> Position {
        let (space, written) = self.held.split_at(self.space);
        let trailing = &turn[turn.trim_end().len()..];
        let from = seen.saturating_sub(self.space);
        let new_line = [space, trailing].concat().contains('\n');
        let mut position = Position::At(0);
        for text in self.beginnings(turn).into_iter().filter(|text| is_long(text)) {
            // Where the text repeats itself, more of the same is no sign of starting over.
            let recurs = |part: &[u8]| memmem::find(&text.as_bytes()[1..], part).is_some();
            let still_matches = text
                .as_bytes()
                .get(from..)
                .is_some_and(|rest| rest.starts_with(&written.as_bytes()[from..]));
            if written.len() < text.len()
                && still_matches
                && text.starts_with(start_of(written))
                && !last
            {
                return Position::NotYet;
            } else if written.starts_with(text) {
                let goes_on = !space.is_empty() && space == trailing;
                if !goes_on && !recurs(&text.as_bytes()[..text.len() / 2]) {
                    return Position::At(self.space + text.len());
                }
            } else if written.starts_with(start_of(text))
                && !new_line
                && !recurs(start_of(text).as_bytes())
            {
                position = Position::Lost;
            }
        }
        position
    }

    /// What a model that starts over would write: the whole turn, or the answer alone.
    fn beginnings<'a>(&self, turn: &'a str) -> [&'a str; 2] {
        [turn.trim(), turn[self.start..].trim()]
    }

    /// What a model that loops writes straight after the seam: the quote, or an end of it from
    /// within a line. Any other end may well be the next row of a table, and the text has already
    /// repeated one that is shorter than the anchor.
    fn quoted_ends(&self) -> impl Iterator<Item = &str> {
        self.anchor.iter().flat_map(|Anchor { quote, text }| {
            let line = from_first_word(quote.rsplit('\n').next().unwrap_or_default());
            let within = line.char_indices().skip(1).map(|(at, _)| &line[at..]);
            let ends = [from_first_word(quote)].into_iter().chain(within);
            ends.take_while(|end| end.len() >= text.len() && is_long(end))
        })
    }

    /// Drops the whitespace that the caller has already.
    fn join(&mut self, turn: &str) {
        let answer = &turn[self.start..];
        let trailing = &answer[answer.trim_end().len()..];
        let same = self.held.chars().zip(trailing.chars()).take_while(|(a, b)| a == b);
        // The delivered text ended at a word's end, but this continuation goes on with the same
        // word.
        let splits = self.anchor.is_some()
            && !trailing.is_empty()
            && self.held.starts_with(char::is_alphanumeric);
        let echoes = self.anchor.is_some() && self.held.trim_start().starts_with(AFTER_QUOTE);
        let loops =
            |end: &str| from_first_word(&self.held).starts_with(end) && !repeats_itself(end);
        let echoes = echoes || self.quoted_ends().any(loops);
        self.held.drain(..same.map(|(c, _)| c.len_utf8()).sum::<usize>());
        if !self.held.trim_start().is_empty() {
            self.state = if splits || echoes { State::Lost } else { State::Joined };
        }
    }
}

/// `text` from its first letter or digit on.
fn from_first_word(text: &str) -> &str {
    text.trim_start_matches(|c: char| !c.is_alphanumeric())
}

fn is_long(text: &str) -> bool {
    text.chars().nth(MIN_CHARS - 1).is_some()
}

/// Whether more of the same may be how `text` really goes on.
fn repeats_itself(text: &str) -> bool {
    3 * longest_border(text.as_bytes()) >= text.len()
}

fn start_of(text: &str) -> &str {
    text.char_indices().nth(MIN_CHARS).map_or(text, |(end, _)| &text[..end])
}

/// Whether `next` begins as no fresh turn of a chat does: with a space, or closing punctuation.
fn is_plainly_next(turn: &str, next: &str) -> bool {
    let is_open = |open, close| {
        let line = turn.rsplit('\n').next().unwrap_or_default();
        line.matches::<char>(open).count() > line.matches::<char>(close).count()
    };
    match next.chars().next() {
        _ if next.trim_start().starts_with("..") || next.trim_start().starts_with('…') => false,
        Some(' ') => true,
        _ if turn.ends_with(char::is_whitespace) => false,
        Some(')') => is_open('(', ')'),
        Some(']') => is_open('[', ']'),
        Some('}') => is_open('{', '}'),
        first => first.is_some_and(|first| ",.;:!?、。，；：！？".contains(first)),
    }
}

/// Whether `text` only leads in to a repeat. It could also be new text, which must not be dropped,
/// so words count only if they end in a colon, or in a line's end before the `whole_quote`.
fn is_preface(text: &str, whole_quote: bool) -> bool {
    let is_language = |rest: &str| {
        rest.lines().next().is_none_or(|tag| tag.trim().chars().all(char::is_alphanumeric))
    };
    let is_dots = |text: &str| text.chars().all(|c| c.is_whitespace() || c == '.' || c == '…');
    let words = match text.split_once("```") {
        Some((words, rest)) if is_language(rest) && rest.lines().skip(1).all(is_dots) => words,
        _ => text.trim_end_matches(' ').trim_end_matches("...").trim_end_matches('…'),
    };
    let is_prose = words.starts_with(char::is_alphabetic)
        && !words.contains(['"', '`', '=', ';', '{', '[', '(', '|']);
    let ends_line = words.ends_with('\n') && words.trim_end().ends_with(['.', '!', '。', '！']);
    words.trim().is_empty()
        || is_prose && (words.trim_end().ends_with([':', '：']) || whole_quote && ends_line)
}

// What the delivered text says about where it ends.

/// A match of fewer characters may be chance.
pub(super) const MIN_CHARS: usize = 16;
pub(super) const QUOTED_CHARS: usize = 32;
/// No model can be trusted to count out a longer repeat.
const MAX_BYTES: usize = 4096;

/// The end of the delivered text that marks the seam, and the words that ask for it.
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
