//! Cuts a body into frames, and keeps its bytes.
//!
//! No SSE crate is both bounded and able to see bare JSON between events, so this is written here.
//!
//! Content types lie and providers mix formats, so the first byte of each frame chooses: `{`
//! opens a bare JSON object (a plain body, a line of NDJSON, an element of Gemini's array, or
//! Gemini's error between two events), and anything else is a server-sent event. No byte is
//! scanned twice, however the body is split.
//!
//! A dialect may choose Amazon's binary framing in place of that.

pub(super) mod amazon;
mod output;
mod sse;
#[cfg(test)]
mod tests;

use std::{
    mem,
    ops::{Deref, Range},
};

use bytes::{Bytes, BytesMut};

pub(super) use self::output::Output;
use self::{amazon::MessageScan, sse::EventScan};

const BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// Whitespace, a comment, punctuation, or an event without data.
    Filler,
    /// A server-sent event.
    Event,
    /// A bare JSON object.
    Object,
    /// The `]` that closes a top-level array.
    ArrayEnd,
    /// The `<` with which a page begins.
    Markup,
    /// A binary message.
    Message,
    /// A binary message with a wrong length or checksum.
    Damaged,
}

/// How a body is laid out, going by its dialect or else by its first frame with content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Layout {
    #[default]
    Unknown,
    Events,
    Objects,
    Array,
    /// Binary messages.
    Messages,
    /// Binary messages, each of which wraps an event.
    Chunks,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// Where a byte order mark may stand.
    #[default]
    Start,
    Between,
    Comment,
    Event,
    Object,
    Binary,
}

#[derive(Default)]
pub(crate) struct Scanner {
    buffer: Buffer,
    /// The last whole frame. Whatever follows it is unfinished or unscanned.
    frame: Range<usize>,
    state: State,
    layout: Layout,
    event: EventScan,
    object: ObjectScan,
    message: Option<Box<MessageScan>>,
    /// How much of the unfinished frame has been scanned.
    scanned: usize,
}

impl Scanner {
    pub(crate) fn new(layout: Layout) -> Self {
        let state = if layout == Layout::Unknown { State::Start } else { State::Binary };
        Self { layout, state, ..Self::default() }
    }

    #[inline]
    pub(crate) fn push(&mut self, chunk: Bytes) {
        self.buffer.push(chunk);
    }

    /// Moves to the next whole frame, if there is one.
    ///
    /// Where an object begins, `measure` may give its length, which spares a scan of it.
    #[inline(always)]
    pub(crate) fn next(&mut self, measure: impl FnOnce(&[u8]) -> Option<usize>) -> Option<Shape> {
        let rest = &self.buffer[self.frame.end..];
        let first = *rest.first()?;
        if self.state == State::Binary {
            // No message is this long: a server or a proxy has answered in text.
            if self.message.is_some() || !matches!(first, b'{' | b'<') {
                return self.next_message();
            }
            self.state = State::Between;
            self.layout = Layout::Unknown;
        } else if self.state == State::Start {
            if rest.starts_with(BOM) {
                return self.cut(BOM.len(), Shape::Filler);
            } else if BOM.starts_with(rest) {
                return None;
            }
            self.state = State::Between;
        }
        if self.state == State::Between {
            self.state = match (first, self.layout) {
                (b' ' | b'\t' | b'\r' | b'\n', _) => {
                    let blank = rest.len() - rest.trim_ascii_start().len();
                    return self.cut(blank, Shape::Filler);
                }
                (b'[', Layout::Unknown) => {
                    self.layout = Layout::Array;
                    return self.cut(1, Shape::Filler);
                }
                (b'<', Layout::Unknown) => return self.cut(1, Shape::Markup),
                (b',', Layout::Array) => return self.cut(1, Shape::Filler),
                (b']', Layout::Array) => return self.cut(1, Shape::ArrayEnd),
                (b':', _) => State::Comment,
                (b'{', _) => match measure(rest) {
                    Some(length) => return self.cut(length, Shape::Object),
                    None => State::Object,
                },
                _ => {
                    self.event.reset();
                    State::Event
                }
            };
        }
        let from = std::mem::replace(&mut self.scanned, rest.len());
        let (length, shape) = match self.state {
            State::Object => (self.object.scan(rest, from)?, Shape::Object),
            State::Event => (self.event.scan(rest, from)?, self.event_shape()),
            _ => (from + memchr::memchr2(b'\r', b'\n', &rest[from..])? + 1, Shape::Filler),
        };
        self.cut(length, shape)
    }

    fn next_message(&mut self) -> Option<Shape> {
        let (length, shape) =
            match self.message.get_or_insert_default().scan(&self.buffer[self.frame.end..]) {
                Ok(length) => (length?, Shape::Message),
                Err(_) => (0, Shape::Damaged),
            };
        self.frame = self.frame.end..self.frame.end + length;
        Some(shape)
    }

    /// The size of the unfinished frame, as far as it is known.
    pub(crate) fn expected(&self) -> usize {
        self.message.as_ref().map_or(0, |message| message.announced).max(self.unfinished())
    }

    /// At the end of the body: moves to a last event that lacks its blank line, if there is one.
    pub(crate) fn last(&mut self) -> Option<Shape> {
        let rest = &self.buffer[self.frame.end..];
        match self.state {
            State::Event => self.event.close(rest),
            State::Comment => self.event.reset(),
            _ => return None,
        }
        self.cut(rest.len(), self.event_shape())
    }

    #[inline]
    fn event_shape(&self) -> Shape {
        if self.event.has_data() { Shape::Event } else { Shape::Filler }
    }

    #[inline]
    fn cut(&mut self, length: usize, shape: Shape) -> Option<Shape> {
        self.frame = self.frame.end..self.frame.end + length;
        self.state = State::Between;
        self.scanned = 0;
        self.layout = match (self.layout, shape) {
            (Layout::Unknown, Shape::Event) => Layout::Events,
            (Layout::Unknown, Shape::Object) => Layout::Objects,
            (layout, _) => layout,
        };
        Some(shape)
    }

    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    /// The current frame as it came.
    #[inline]
    pub(crate) fn raw(&self) -> &[u8] {
        &self.buffer[self.frame.clone()]
    }

    /// The current frame's event name and data.
    #[inline(always)]
    pub(crate) fn fields(&self, shape: Shape) -> (&[u8], &[u8]) {
        match shape {
            Shape::Event => self.event.fields(self.raw()),
            Shape::Object => (&[], self.raw()),
            Shape::Message => self.message.as_ref().map_or((&[], &[]), |message| {
                (if message.is_error { &b"error"[..] } else { &[] }, &message.json)
            }),
            Shape::Filler | Shape::ArrayEnd | Shape::Markup | Shape::Damaged => (&[], &[]),
        }
    }

    /// How many of the bytes not yet taken belong to whole frames.
    #[inline]
    pub(crate) fn whole(&self) -> usize {
        self.frame.end
    }

    /// How many bytes follow the current frame.
    #[inline]
    pub(crate) fn unfinished(&self) -> usize {
        self.buffer.len() - self.frame.end
    }

    /// Takes bytes of whole frames from the front. The current frame can no longer be read.
    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> Bytes {
        self.frame = self.frame.end - length..self.frame.end - length;
        self.buffer.split_to(length)
    }

    /// Forgets all but the first `length` bytes, which are whole frames. A new body follows.
    pub(crate) fn restart_after(&mut self, length: usize) {
        let kept = self.buffer.split_to(length);
        *self = Self { frame: length..length, layout: self.layout, ..Self::default() };
        self.buffer.push(kept);
    }

    /// Takes everything. Scanning is over.
    pub(crate) fn take_all(&mut self) -> Bytes {
        self.frame.end = self.buffer.len();
        self.take(self.frame.end)
    }
}

/// Received bytes as one slice. It copies only when a chunk arrives before the last was used up.
#[derive(Default)]
pub(super) struct Buffer {
    // At most one of the two holds anything.
    chunk: Bytes,
    joined: BytesMut,
    /// `joined` has outgrown the size that is worth keeping for reuse.
    grown: bool,
}

impl Buffer {
    const KEPT: usize = 2048;

    #[inline(always)]
    pub(super) fn push(&mut self, chunk: Bytes) {
        if self.is_empty() { self.chunk = chunk } else { self.join(&chunk) }
    }

    fn join(&mut self, chunk: &[u8]) {
        self.joined.extend_from_slice(&mem::take(&mut self.chunk));
        self.joined.extend_from_slice(chunk);
        self.grown |= self.joined.len() > Self::KEPT;
    }

    #[inline(always)]
    pub(super) fn split_to(&mut self, length: usize) -> Bytes {
        if length == self.chunk.len() && self.joined.is_empty() {
            return mem::take(&mut self.chunk);
        }
        self.split_inside(length)
    }

    fn split_inside(&mut self, length: usize) -> Bytes {
        if self.joined.is_empty() {
            return self.chunk.split_to(length);
        }
        let front = self.joined.split_to(length).freeze();
        // The remainder is copied only if short, which keeps the total work linear.
        if self.grown && self.joined.len() <= Self::KEPT {
            self.joined = BytesMut::from(&self.joined[..]);
            self.grown = false;
        }
        front
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        if self.joined.is_empty() { &self.chunk } else { &self.joined }
    }
}

/// Finds the end of one bare JSON object by matching its braces.
#[derive(Default)]
pub(super) struct ObjectScan {
    depth: usize,
    in_string: bool,
    /// The next byte follows a backslash.
    escaped: bool,
}

impl ObjectScan {
    /// Scans `object[from..]`, and returns the object's length once it is closed.
    #[inline]
    pub(super) fn scan(&mut self, object: &[u8], mut from: usize) -> Option<usize> {
        loop {
            if self.escaped {
                object.get(from)?;
                self.escaped = false;
                from += 1;
            }
            if self.in_string {
                from += memchr::memchr2(b'"', b'\\', &object[from..])?;
            }
            let byte = object.get(from)?;
            from += 1;
            match byte {
                b'"' => self.in_string = !self.in_string,
                b'\\' => self.escaped = self.in_string,
                b'{' => self.depth += 1,
                b'}' if self.depth == 1 => {
                    self.depth = 0;
                    return Some(from);
                }
                b'}' => self.depth -= 1,
                _ => {}
            }
        }
    }
}
