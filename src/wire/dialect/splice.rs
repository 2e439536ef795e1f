use crate::wire::{framing::Output, json::Json};

pub(in crate::wire) const OPEN_REASONING: &str =
    "it broke off inside a reasoning block, which is signed as a whole";

/// What a dialect must do to join a continuation to a broken stream.
pub(in crate::wire) trait Splice: Send + Sync {
    /// The usage object in a frame.
    fn usage<'a>(&self, json: Json<'a>) -> Json<'a>;

    /// Takes note of a frame of the first attempt that the caller got, and of its text.
    fn delivered(&mut self, json: Json<'_>, text: &str);

    /// Why the stream cannot go on from where it stands, if it cannot.
    fn obstacle(&self) -> Option<&'static str> {
        None
    }

    /// A member that the assistant's turn needs when it is sent back: its key, and its JSON.
    fn turn_member(&self) -> Option<(&'static str, &str)> {
        None
    }

    /// Writes more text, into the open block or a new one.
    fn text(&mut self, text: &str, out: &mut Output);

    /// Writes what a continuation's frame holds apart from its preamble, text and ending, and
    /// takes note of the ending.
    fn carry(&mut self, json: Json<'_>, out: &mut Output);

    /// Closes what is open and writes the one ending.
    fn end(&mut self, usage: Option<&str>, out: &mut Output);
}

/// The splice of a dialect that cannot be resumed. It always reports an obstacle, so it is never
/// asked to write.
pub(in crate::wire) struct NoSplice;

impl Splice for NoSplice {
    fn usage<'a>(&self, _: Json<'a>) -> Json<'a> {
        Json::default()
    }

    fn delivered(&mut self, _: Json<'_>, _: &str) {}

    fn obstacle(&self) -> Option<&'static str> {
        Some("answers in its dialect are not resumed")
    }

    fn text(&mut self, _: &str, _: &mut Output) {}

    fn carry(&mut self, _: Json<'_>, _: &mut Output) {}

    fn end(&mut self, _: Option<&str>, _: &mut Output) {}
}
