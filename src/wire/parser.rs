//! Reads one attempt's body: frames it, decodes each frame once, and says when it is whole.

use std::time::SystemTime;

use bytes::Bytes;

use super::{
    Dialect, ErrorKind, Event, Failure, FinishReason, OwnEvents, Reply,
    answer::{Answer, Block, Marks},
    classify,
    dialect::{Background, Decoded, Job, list},
    framing::{Layout, Output, Scanner, Shape},
    json::{Index, Invalid, Json, MAX_DEPTH, Nodes},
    request::Profile,
};

/// What a body turned out to be, once it has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Whole,
    /// JSON in some format other than the dialect's.
    Foreign,
    /// JSON with neither an answer nor an error in it.
    Empty,
    Cut,
}

/// The frame that a [`Parser`] has just read.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) raw: &'a [u8],
    pub(super) json: Json<'a>,
    pub(super) layout: Layout,
    pub(super) marks: Marks,
    pub(super) ends_in_half_a_character: bool,
}

/// Room for one frame's index and events, which parsers can pass to each other between frames.
#[derive(Default)]
pub(crate) struct ParserBuffers(Nodes, Vec<Event>);

impl ParserBuffers {
    /// Room for more is not worth keeping.
    pub(crate) const MAX_EVENTS: usize = 64;
}

pub(crate) struct Parser {
    pub(crate) scanner: Scanner,
    pub(crate) answer: Answer,
    /// Present if the request starts a background job.
    pub(crate) job: Option<Box<Job>>,
    dialect: Dialect,
    index: Index,
    /// The request's body, so that what an error quotes from it decides nothing.
    request: Bytes,
    max_event: usize,
    /// The current frame's shape, if it holds JSON.
    json_in: Option<Shape>,
    /// How many more frames are searched for the response's id and model.
    naming_frames: u8,
    seen_known: bool,
    seen_unknown: bool,
    /// Something of unknown format may be an answer.
    seen_foreign: bool,
    /// A line was no event. It may have been an error, so only a finish reason makes the answer whole.
    seen_unreadable: bool,
    broke_in_frame: bool,
}

impl Parser {
    pub(crate) fn new(
        dialect: Dialect,
        profile: &Profile,
        request: Bytes,
        (max_event, max_held): (usize, usize),
    ) -> Self {
        Self {
            scanner: Scanner::new(profile.layout),
            answer: Answer::new(profile.stream, profile.choices, max_held),
            job: (profile.background == Background::Rejoined && profile.stream).then(Box::default),
            dialect,
            index: Index::within(max_event.saturating_add(max_held)),
            request,
            max_event,
            json_in: None,
            naming_frames: 4,
            seen_known: false,
            seen_unknown: false,
            seen_foreign: false,
            seen_unreadable: false,
            broke_in_frame: false,
        }
    }

    pub(crate) fn push(&mut self, mut chunk: Bytes) -> Result<(), Failure> {
        if let Some(job) = &mut self.job {
            chunk = job.news(chunk, self.max_event)?;
        }
        self.scanner.push(chunk);
        Ok(())
    }

    /// The frame that was last read is gone after this.
    pub(crate) fn swap_buffers(&mut self, ParserBuffers(nodes, events): &mut ParserBuffers) {
        self.json_in = None;
        self.index.swap_nodes(nodes);
        self.answer.events.clear();
        self.answer.events.shrink_to(ParserBuffers::MAX_EVENTS);
        std::mem::swap(&mut self.answer.events, events);
    }

    /// Goes on with a job's stream, after the first `kept` bytes of what has come.
    pub(crate) fn rejoin(&mut self, kept: usize) {
        self.scanner.restart_after(kept);
        self.job.iter_mut().for_each(|job| job.rejoin());
    }

    /// Reads the next whole frame into `answer`. Returns whether there was one.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Result<bool, Failure> {
        let mut indexed = false;
        let shape = self.scanner.next(|object| {
            let length = self.index.parse_prefix(&object[..object.len().min(self.max_event)]);
            indexed = length.is_some();
            length
        });
        let size = match shape {
            Some(Shape::Filler) => 0,
            Some(_) => self.scanner.raw().len(),
            None => self.scanner.expected(),
        };
        if size > self.max_event {
            let message =
                format!("an event is over {} bytes (see `max_event_bytes`)", self.max_event);
            return Err(Failure::new(ErrorKind::EventTooLarge, message));
        }
        let Some(shape) = shape else { return Ok(false) };
        self.decode(shape, indexed)?;
        Ok(true)
    }

    /// Once the body has stopped: reads a last event that lacks its blank line, and returns
    /// whether it counts. It does only if it closes the answer, since it may itself be cut.
    pub(crate) fn last(&mut self) -> Result<bool, Failure> {
        self.broke_in_frame = self.scanner.unfinished() > 0;
        // A job sends it again, and it must not be read twice.
        if self.job.as_ref().is_some_and(|job| job.running().is_some()) {
            return Ok(false);
        }
        let Some(shape) = self.scanner.last() else { return Ok(false) };
        let counts = match self.decode(shape, false) {
            Ok(()) if self.json_in.is_some() => {
                self.answer.is_finished() || self.answer.ended || !self.seen_known
            }
            Ok(()) => {
                let is_blank = matches!(self.scanner.raw().trim_ascii(), [] | [b':', ..]);
                self.answer.marks.ending || is_blank && self.answer.is_finished()
            }
            Err(failure) if self.json_in.is_some() => return Err(failure),
            Err(_) => false,
        };
        self.broke_in_frame = !counts;
        Ok(counts)
    }

    #[inline(always)]
    fn decode(&mut self, shape: Shape, indexed: bool) -> Result<(), Failure> {
        let answer = &mut self.answer;
        answer.marks = Marks::default();
        self.json_in = None;
        answer.events.clear();
        let (name, data) = self.scanner.fields(shape);
        let data = data.trim_ascii_start();
        if !data.starts_with(b"{") {
            if name == b"error" {
                return Err(classify::in_band_text(data, &self.request, SystemTime::now()));
            } else if shape == Shape::Damaged {
                return Err(Failure::new(
                    ErrorKind::Cut,
                    "a message has a wrong checksum or length",
                ));
            } else if shape == Shape::Markup {
                return Err(Failure::new(
                    ErrorKind::UnknownFormat,
                    "an HTML page, not an answer: check the URL",
                ));
            }
            let done = data.starts_with(b"[DONE]");
            answer.marks.ending = done || shape == Shape::ArrayEnd;
            answer.ended |= done && self.dialect.wire().ends_with_done(answer) && self.seen_known
                || shape == Shape::ArrayEnd && answer.is_finished();
            self.seen_unreadable |= self.scanner.layout() == Layout::Events
                && self.scanner.raw() != b"data: [DONE]\n\n"
                && (!done && !data.is_empty() || has_a_stray_line(self.scanner.raw()));
            return self.check_end();
        }
        let json = if indexed { Ok(self.index.root(data)) } else { self.index.parse(data) };
        let json = json.map_err(|invalid| match invalid {
            Invalid::Syntax => Failure::new(ErrorKind::Cut, "an event is not valid JSON"),
            Invalid::TooLarge => Failure::new(
                ErrorKind::EventTooLarge,
                "an event has too many values (see `max_event_bytes`)",
            ),
            Invalid::TooDeep => {
                Failure::new(ErrorKind::TooDeep, format!("JSON nests deeper than {MAX_DEPTH}"))
            }
        })?;
        self.json_in = Some(shape);
        if let Some(job) = &mut self.job {
            job.note(json);
        }
        if self.naming_frames > 0 {
            let [id, model] = self.dialect.wire().identity(json);
            answer.identity.note(&id.text(), &model.text());
            self.naming_frames = if model.is_set() { 0 } else { self.naming_frames - 1 };
        }
        let bare = self.scanner.layout() == Layout::Objects;
        let error = match self.dialect.wire().decode(json, bare, answer) {
            Decoded::Error(error) => error,
            _ if name == b"error" => json,
            Decoded::Unknown if classify::is_error(json, bare && !self.seen_known, false) => json,
            Decoded::Hollow if classify::is_error(json, bare, true) => json,
            Decoded::Unknown => {
                self.seen_unknown |= !is_keep_alive(name, json);
                self.seen_foreign |= !self.seen_known && classify::may_hold_an_answer(json);
                return Ok(());
            }
            Decoded::Known | Decoded::Hollow => {
                self.seen_known = true;
                return answer
                    .failure
                    .take()
                    .map_or_else(|| self.check_end(), |failure| Err(*failure));
            }
        };
        Err(classify::in_band(error, &self.request, SystemTime::now()))
    }

    fn check_end(&mut self) -> Result<(), Failure> {
        if self.seen_unreadable && self.answer.ended && !self.answer.is_finished() {
            self.answer.ended = false;
            let message =
                "the stream had a line that is no event, and ended without a finish reason";
            return Err(Failure::new(ErrorKind::Cut, message));
        }
        Ok(())
    }

    /// The frame that was just read. It is gone once bytes are taken from the scanner.
    pub(crate) fn frame(&self) -> Frame<'_> {
        let data = self.json_in.map(|shape| self.scanner.fields(shape).1.trim_ascii_start());
        Frame {
            raw: self.scanner.raw(),
            json: data.map(|data| self.index.root(data)).unwrap_or_default(),
            layout: self.scanner.layout(),
            marks: self.answer.marks,
            ends_in_half_a_character: self.answer.half_character.is_some(),
        }
    }

    pub(crate) fn own_events(&self) -> OwnEvents {
        OwnEvents::new(self.dialect, self.scanner.layout())
    }

    pub(crate) fn broke_in_frame(&self) -> bool {
        self.broke_in_frame
    }

    /// What SDKs need after `last`, the last bytes of a whole answer whose stream was cut short.
    pub(crate) fn missing_ending(&self, last: &[u8]) -> Vec<u8> {
        let layout = self.scanner.layout();
        let mut out = Output::new(layout);
        let line_ends = last.iter().rev().take_while(|byte| byte.is_ascii_whitespace());
        if layout == Layout::Events && !last.trim_ascii().is_empty() {
            let missing = 2usize.saturating_sub(line_ends.filter(|byte| **byte == b'\n').count());
            out.verbatim(&"\n".repeat(missing));
        }
        if !self.answer.ended && matches!(layout, Layout::Events | Layout::Chunks) {
            self.dialect.wire().end_marker(&mut out);
        }
        out.take()
    }

    /// Whether the response has begun in its dialect.
    pub(crate) fn has_begun(&self) -> bool {
        self.seen_known
    }

    /// Whether what has been read shows that no tool which acts on the outside world has begun.
    pub(crate) fn ran_no_tool(&self) -> bool {
        self.seen_known && !self.answer.may_have_acted && !self.broke_in_frame
    }

    /// Whether only usage and the end marker can still come.
    pub(crate) fn is_closing(&self) -> bool {
        self.answer.is_finished() && self.dialect.wire().has_end_marker()
    }

    /// Judges a body that has stopped, `cleanly` or not.
    pub(crate) fn ending(&self, cleanly: bool) -> Ending {
        let answer = &self.answer;
        // Without an end marker, more output may follow a finish reason. So the answer counts as
        // cut if another frame had begun, if a server-side tool was at work, or if output had
        // followed an earlier finish reason.
        let is_open = |block| answer.block_open && answer.block == block;
        let may_go_on = answer.went_on || is_open(Block::Other);
        // A proxy can turn a break into a clean end, so code that has not run counts either way.
        let must_go_on = is_open(Block::Code) && answer.finish_reason() == FinishReason::Stop;
        let doubtful =
            !self.is_closing() && (self.broke_in_frame || must_go_on || may_go_on && !cleanly);
        let array_open = self.scanner.layout() == Layout::Array;
        if answer.ended || answer.is_finished() && !doubtful && !array_open {
            Ending::Whole
        } else if cleanly && self.seen_unknown && !self.seen_known && !self.broke_in_frame {
            if self.seen_foreign { Ending::Foreign } else { Ending::Empty }
        } else {
            Ending::Cut
        }
    }
}

/// Whether a server-sent event has a line that is neither a field nor a comment.
fn has_a_stray_line(raw: &[u8]) -> bool {
    let mut lines = raw.split(|byte| matches!(byte, b'\n' | b'\r'));
    lines.any(|line| {
        let field = line.split(|byte| *byte == b':').next().unwrap_or_default();
        !matches!(field.trim_ascii(), b"" | b"data" | b"event" | b"id" | b"retry")
    })
}

fn is_keep_alive(name: &[u8], json: Json<'_>) -> bool {
    let says_so = |name: &[u8]| matches!(name, b"ping" | b"heartbeat") || name.starts_with(b"keep");
    !json.is_set() || says_so(name) || says_so(json.get("type").name())
}

/// The answer in `bytes`, with the provider's own assistant turn.
///
/// Those are the bytes that the caller would get, so a resumed answer needs nothing of its own.
pub(crate) fn reply_with_turn(dialect: Dialect, profile: &Profile, bytes: Bytes) -> Reply {
    let replay = |visit: &mut dyn FnMut(&Parser)| {
        // These bytes were checked against the limits when they were first read.
        let mut parser = Parser::new(dialect, profile, Bytes::new(), (usize::MAX, usize::MAX));
        parser.scanner.push(bytes.clone());
        while !parser.answer.ended
            && parser.next().is_ok_and(|more| more || parser.last().is_ok_and(|last| last))
        {
            visit(&parser);
        }
    };
    let mut reply = Reply::default();
    replay(&mut |parser| parser.answer.events.iter().for_each(|event| reply.push(event)));
    let each = |visit: &mut dyn FnMut(Json<'_>)| replay(&mut |parser| visit(parser.frame().json));
    reply.facts.turn = Some((dialect, list(dialect.wire().native_turn(&each, &reply))));
    reply
}
