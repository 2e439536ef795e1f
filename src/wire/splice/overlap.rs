use memchr::memmem;

use crate::{
    base::text,
    wire::{ErrorKind, Failure},
};

/// A match of fewer characters may be chance, and is left in.
const MIN_REPEAT: usize = 16;

/// Drops from the start of a continuation what the caller already has.
///
/// `delivered` is the turn as the model is shown it: the request's own prefill, if it has one, and
/// then the answer so far. It must stay the same until the overlap is settled. It does, since no
/// text comes out before that.
pub(super) struct Overlap {
    /// The continuation so far, without the whitespace before it. `None` once settled.
    held: Option<String>,
    space: String,
    /// The first place in the delivered text where `held` stands.
    at: usize,
    /// Where the answer begins in the delivered text.
    start: usize,
    /// The model goes on with its own turn, which lacks its trailing whitespace.
    prefill: bool,
}

impl Overlap {
    pub(super) fn new(delivered: &str, start: usize, prefill: bool) -> Self {
        // An answer that is all whitespace is left out of any request, as if it had been trimmed.
        let prefill = prefill || delivered[start..].trim().is_empty();
        let at = delivered.len() - delivered.trim_start().len();
        Self { held: Some(String::new()), space: String::new(), at, start, prefill }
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
        let further = memmem::find(&delivered.as_bytes()[self.at..], held.as_bytes());
        match further.filter(|&further| further > 0) {
            Some(further) => self.at += further,
            None => return self.finish(delivered),
        }
        Ok(String::new())
    }

    /// Settles on what is held: the continuation has ended or left the delivered text.
    pub(super) fn finish(&mut self, delivered: &str) -> Result<String, Failure> {
        let Some(held) = self.held.take() else { return Ok(String::new()) };
        let (space, known) = (std::mem::take(&mut self.space), delivered.trim_end());
        let answer = &delivered[self.start..];
        let trailing = &answer[answer.trim_end().len()..];

        let (repeat, new) = held.split_at(longest_overlap(known.as_bytes(), held.as_bytes()));
        let (space_after, new) = new.split_at(common_prefix(new, trailing));
        let has_space_before = known[..known.len() - repeat.len()].ends_with(&space);
        let matched = [if has_space_before { &space } else { "" }, repeat, space_after];
        let is_long = matched.iter().flat_map(|text| text.chars()).nth(MIN_REPEAT - 1).is_some();
        let beginnings = [known.trim_start(), answer.trim()];
        if !repeat.is_empty() && (is_long || beginnings.contains(&repeat)) {
            return Ok(new.to_owned());
        }

        let opening =
            held.char_indices().nth(MIN_REPEAT - 1).map(|(i, c)| &held[..i + c.len_utf8()]);
        // After a prefill the model cannot lose its place, so a phrase that it uses again is its own.
        let diverged = opening.is_some_and(|opening| match self.prefill {
            true => beginnings.iter().any(|text| text.starts_with(opening)),
            false => delivered.contains(opening),
        });
        if diverged {
            let message = "the continuation repeats earlier text, then differs";
            return Err(Failure::new(ErrorKind::BadSample, message));
        }
        let mut new = space + &held;
        Ok(new.split_off(if self.prefill { common_prefix(&new, trailing) } else { 0 }))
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
