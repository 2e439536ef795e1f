use memchr::memmem;

use crate::{
    base::text,
    wire::{ErrorKind, Failure},
};

/// A match of fewer characters may be chance, and is left in.
const MIN_REPEAT: usize = 16;

/// Drops from the start of a continuation what the caller already has.
///
/// `delivered` must stay the same until the overlap is settled. It does, since no text comes out
/// before that.
pub(super) struct Overlap {
    /// The continuation so far, without the whitespace before it. `None` once settled.
    held: Option<String>,
    space: String,
    /// The first place in the delivered text where `held` stands.
    at: usize,
    /// A prefill has its trailing whitespace trimmed, so the model may write this again.
    trimmed: Option<String>,
}

impl Overlap {
    pub(super) fn new(delivered: &str, prefill: bool) -> Self {
        // Text that is all whitespace is left out of any request, as if it had been trimmed.
        let is_trimmed = prefill || delivered.trim().is_empty();
        let trimmed = is_trimmed.then(|| delivered[delivered.trim_end().len()..].to_owned());
        let at = delivered.len() - delivered.trim_start().len();
        Self { held: Some(String::new()), space: String::new(), at, trimmed }
    }

    pub(super) fn is_settled(&self) -> bool {
        self.held.is_none()
    }

    /// Takes the next piece, and returns the text that is now known to be new.
    pub(super) fn push(&mut self, delivered: &str, mut piece: &str) -> Result<String, Failure> {
        let Some(held) = &mut self.held else { return Ok(piece.to_owned()) };
        if held.is_empty() {
            let space;
            (space, piece) = piece.split_at(piece.len() - piece.trim_start().len());
            self.space.push_str(space);
        }
        let still_here = delivered.as_bytes()[self.at + held.len()..].starts_with(piece.as_bytes());
        held.push_str(piece);
        // Endless whitespace cannot all be a repeat.
        if still_here && self.space.len() <= delivered.len() + MIN_REPEAT {
            return Ok(String::new());
        }
        // After a prefill the model cannot lose its place. At most the server echoes the prefill.
        let further = memmem::find(&delivered.as_bytes()[self.at..], held.as_bytes());
        match further.filter(|&further| further > 0 && self.trimmed.is_none()) {
            Some(further) => self.at += further,
            None => return self.finish(delivered),
        }
        Ok(String::new())
    }

    /// Settles on what is held: the continuation has ended or left the delivered text.
    pub(super) fn finish(&mut self, delivered: &str) -> Result<String, Failure> {
        let Some(held) = self.held.take() else { return Ok(String::new()) };
        let (space, known) = (std::mem::take(&mut self.space), delivered.trim_start());
        let opening =
            held.char_indices().nth(MIN_REPEAT - 1).map(|(i, c)| &held[..i + c.len_utf8()]);
        let diverged = || {
            Failure::new(
                ErrorKind::BadSample,
                "the continuation repeats earlier text, then differs",
            )
        };
        if let Some(trimmed) = &self.trimmed {
            let new = match held.strip_prefix(known.trim_end()).filter(|_| !known.is_empty()) {
                Some(after_echo) => after_echo.to_owned(),
                None if opening.is_some_and(|opening| known.starts_with(opening)) => {
                    return Err(diverged());
                }
                None => space + &held,
            };
            return Ok(new[common_prefix(&new, trimmed)..].to_owned());
        }
        let repeat = longest_overlap(known.as_bytes(), held.as_bytes());
        let with_space = repeat > 0 && delivered[..delivered.len() - repeat].ends_with(&space);
        let length =
            held[..repeat].chars().count() + if with_space { space.chars().count() } else { 0 };
        if length >= MIN_REPEAT || repeat > 0 && repeat == known.len() {
            Ok(held[repeat..].to_owned())
        } else if opening.is_some_and(|opening| known.contains(opening)) {
            Err(diverged())
        } else {
            Ok(space + &held)
        }
    }
}

fn common_prefix(a: &str, b: &str) -> usize {
    a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

/// The length of the longest end of `before` with which `after` begins.
fn longest_overlap(before: &[u8], after: &[u8]) -> usize {
    let length = before.len().min(after.len());
    // 0xff is not UTF-8, so no border spans it.
    let joined = [&after[..length], &[0xff], &before[before.len() - length..]].concat();
    text::longest_border(&joined)
}
