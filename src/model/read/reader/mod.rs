//! Reads one attempt's answer, and keeps apart what the caller may have from what is held back.

mod conclude;

use std::{
    cell::RefCell,
    collections::VecDeque,
    mem,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::HeaderMap;
use http_body::Frame;

pub(crate) use self::conclude::Carry;
use super::{
    Exchange,
    source::{Source, Stop},
};
use crate::{
    base::usage::Usage,
    model::{Counted, Delivery, ModelError, Piece, View, request::Watcher},
    stall::Clock,
    wire::{
        Answer, Dialect, Ending, ErrorKind, Event, Failure, Parser, ParserBuffers, Reply, Splicer,
        stored,
    },
};

/// Up to this many events are held as they came.
const MANY_EVENTS: usize = 1024;
/// hyper's read buffer and the chunk that it has ready take at most about this much together.
const MOST_READ_AHEAD: usize = 1 << 20;

enum End {
    Whole,
    /// The body is compressed, or in another format.
    Foreign,
    /// The provider sent an error, and the body is still a response in its own right.
    Reported(ModelError),
    Failed(ModelError),
}

pub(crate) struct Reader {
    source: Source,
    parser: Parser,
    /// A copy of the response's, for the vote at its end.
    headers: Option<Box<HeaderMap>>,
    watchers: Vec<Watcher>,
    /// Present in resume delivery.
    splicer: Option<Box<Splicer>>,
    /// What has been handed over, if a policy will want the whole reply.
    kept: Option<Box<Reply>>,
    /// Its bytes, if the provider's own turn is wanted.
    transcript: Option<Vec<u8>>,
    /// What the attempts before a continuation reported.
    earlier_usage: Option<Box<Usage>>,
    unsent: Unsent,
    /// What the client below holds of the body, going by the size of its chunks.
    read_ahead: Counted,
    /// A server may hold a tool call back until it is whole, so any pause gets the longer limit.
    offers_tools: bool,
    /// The finish reason has come, and `finish_timeout` runs.
    closing: bool,
    /// Bytes of text since the clock on throughput was last restarted, while that clock runs.
    trickled: Option<usize>,
    /// `None` until the response has been released and is being read.
    view: Option<View>,
    pub(crate) delivered: u64,
    has_buffers: bool,
    /// The answer is whole, but its stream was broken or given up before its end.
    lacks_end_marker: bool,
    end: Option<End>,
}

/// What has been read and not yet handed over. The first part is ready, and the rest is held.
#[derive(Default)]
struct Unsent {
    events: VecDeque<Event>,
    ready_events: usize,
    // The bytes themselves stay in the parser's scanner.
    ready_bytes: usize,
    held_bytes: usize,
    /// From here to the end, everything is held.
    is_holding: bool,
    holds_after_the_id: bool,
    /// There is output that the caller may have.
    is_releasable: bool,
}

impl Reader {
    pub(super) fn new(dialect: Dialect, mut source: Source) -> Box<Self> {
        let exchange = &source.exchange;
        let request = &exchange.request;
        let delivery = exchange.delivery();
        let parser = Parser::new(
            dialect,
            request.profile(),
            request.body().clone(),
            (exchange.settings.max_event, exchange.settings.max_held),
        );
        let splicer = (delivery == Delivery::Resume)
            .then(|| Box::new(Splicer::new(dialect, &request.profile().prefill)));
        // Any policy of the user's may look at the reply when the stream has ended.
        let kept = (exchange.plan.needs_reply || exchange.settings.has_policies).then(Box::default);
        let offers_tools = request.profile().offers_tools;
        let transcript = exchange.plan.needs_turn.then(Vec::new);
        let watchers = exchange.plan.watchers.iter().map(|make| make()).collect();
        source.allow(exchange.stretch.of(exchange.settings.no_output));
        let holds_after_the_id =
            delivery == Delivery::Complete && source.exchange.starts_unrejoinable_job();
        Box::new(Self {
            source,
            parser,
            headers: None,
            watchers,
            splicer,
            kept,
            transcript,
            earlier_usage: None,
            unsent: Unsent {
                is_holding: delivery == Delivery::Complete && !holds_after_the_id,
                holds_after_the_id,
                ..Unsent::default()
            },
            read_ahead: Counted::default(),
            offers_tools,
            closing: false,
            trickled: None,
            view: None,
            delivered: 0,
            has_buffers: false,
            lacks_end_marker: false,
            end: None,
        })
    }

    pub(crate) fn is_released(&self) -> bool {
        self.view.is_some()
    }

    pub(crate) fn exchange(&self) -> &Exchange {
        &self.source.exchange
    }

    /// Reads until the model's first output, which gives `true`, or until the answer has ended.
    pub(super) fn poll_output(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        while self.end.is_none() && !self.unsent.is_releasable && !self.parser.answer.has_output() {
            if !self.read_frame() {
                ready!(self.poll_input(cx));
            }
        }
        if let Some(usage) = self.parser.answer.usage {
            self.exchange().facts.early_usage.get_or_init(|| Box::new(usage));
        }
        Poll::Ready(self.end.is_none())
    }

    /// Reads until the response can be released, which gives `true`, or the answer has ended.
    pub(super) fn poll_release(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        while self.end.is_none() && !self.unsent.is_releasable {
            if !self.read_frame() {
                ready!(self.poll_input(cx));
            }
        }
        self.source.pause();
        Poll::Ready(self.end.is_none())
    }

    /// `None` once the answer has ended, well or badly, and all that was ready is handed over.
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>, view: View) -> Poll<Option<Piece>> {
        if self.view.is_none() {
            self.view = Some(view);
            let needed = !self.watchers.is_empty() || self.splicer.is_some() || self.kept.is_some();
            self.parser.answer.collect = needed || view != View::Bytes;
        }
        loop {
            // Bytes go out a chunk at a time and events one by one, which keeps the queue short.
            while self.end.is_none()
                && (view == View::Bytes || self.unsent.ready_events == 0)
                && self.parser.scanner.unfinished() > 0
                && self.read_frame()
            {}
            if let Some(piece) = self.take_ready(view) {
                self.source.pause();
                return Poll::Ready(Some(piece));
            } else if self.end.is_some() {
                return Poll::Ready(None);
            }
            ready!(self.poll_input(cx));
        }
    }

    fn take_ready(&mut self, view: View) -> Option<Piece> {
        while self.unsent.ready_events > 0 {
            self.unsent.ready_events -= 1;
            let event = self.unsent.events.pop_front()?;
            if self.unsent.events.is_empty() {
                // This rewinds the ring, so that a stream keeps using one place in the cache.
                self.unsent.events.clear();
            }
            if let Some(kept) = &mut self.kept {
                kept.push(&event);
            }
            if view != View::Bytes {
                return Some(Piece::Event(event));
            }
        }
        let mut bytes = self.parser.scanner.take(std::mem::take(&mut self.unsent.ready_bytes));
        if let Some(splicer) = self.splicer.as_mut().filter(|splicer| splicer.is_continuing()) {
            bytes = splicer.take().into();
        }
        self.delivered += bytes.len() as u64;
        if let Some(transcript) = &mut self.transcript {
            transcript.extend_from_slice(&bytes);
        }
        (view == View::Bytes && !bytes.is_empty()).then(|| Piece::Frame(Frame::data(bytes)))
    }

    /// Gives the parser another chunk, or else ends the answer.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let answer = &self.parser.answer;
        self.source.thinking = self.offers_tools || !answer.has_output() || answer.block_open;
        let Poll::Ready(next) = self.source.poll_chunk(cx) else {
            self.hold_buffers(false);
            return Poll::Pending;
        };
        self.hold_buffers(true);
        match next {
            Ok(chunk) => {
                // gzip does not always come with its header, so the first chunk is checked.
                if self.source.watchdog.bytes == chunk.len() as u64 && chunk[0] == 0x1f {
                    self.end = Some(End::Foreign);
                }
                // A client doubles its buffer while reads fill it, and is two reads ahead of us.
                let read_ahead = chunk.len().saturating_mul(4).min(MOST_READ_AHEAD);
                self.read_ahead.set(read_ahead, &self.source.exchange.request);
                if let Err(failure) = self.parser.push(chunk) {
                    self.on_failure(failure);
                }
                let buffered = self.parser.scanner.whole() + self.parser.scanner.unfinished();
                self.source.counted.at_least(buffered, &self.source.exchange.request);
            }
            Err(stop) => self.on_stop(stop),
        }
        Poll::Ready(())
    }

    fn on_stop(&mut self, stop: Stop) {
        let last = self.parser.last();
        // A last event that lacks its blank line is held, and delivered only if the answer proves
        // whole.
        self.unsent.is_holding |= matches!(last, Ok(true));
        self.on_parsed(last);
        self.source.close();
        self.lacks_end_marker = !matches!(stop, Stop::End) || self.parser.broke_in_frame();
        self.end = self.end.take().or_else(|| {
            Some(match self.parser.ending(matches!(stop, Stop::End)) {
                Ending::Whole => End::Whole,
                Ending::Foreign => End::Foreign,
                Ending::Empty if self.exchange().continuing => End::Foreign,
                Ending::Empty => End::Failed(self.exchange().fail(Failure::no_answer())),
                Ending::Cut => End::Failed(self.source.error(stop)),
            })
        });
    }

    /// Reads one frame if the parser has a whole one. `false` asks for more input.
    fn read_frame(&mut self) -> bool {
        let parsed = self.parser.next();
        self.on_parsed(parsed)
    }

    #[inline(always)]
    fn on_parsed(&mut self, parsed: Result<bool, Failure>) -> bool {
        match parsed {
            Ok(false) => return false,
            Ok(true) => {
                self.end = match self.on_frame() {
                    Ok(()) => self.parser.answer.ended.then_some(End::Whole),
                    Err(error) => {
                        self.parser.job.iter_mut().for_each(|job| job.refused = true);
                        Some(End::Failed(error))
                    }
                }
            }
            Err(failure) => self.on_failure(failure),
        }
        true
    }

    fn on_failure(&mut self, failure: Failure) {
        use ErrorKind::{
            CannotResume, Cut, EventTooLarge, ResponseTooLarge, TooDeep, UnknownFormat,
        };
        let mut unreadable = matches!(
            failure.kind,
            Cut | EventTooLarge | ResponseTooLarge | TooDeep | UnknownFormat | CannotResume
        );
        // A transient error on a job's stream may concern only that connection. Any other ends the
        // job.
        if let Some(job) =
            self.parser.job.as_mut().filter(|job| !unreadable && job.running().is_some())
        {
            unreadable = failure.kind.is_transient();
            job.over = !failure.kind.is_transient();
        }
        // If the error event echoes a fallback's key, the caller gets only our redacted error.
        unreadable =
            unreadable || self.exchange().without_configured_key(self.parser.frame().raw).is_some();
        let error = self.source.exchange.fail(failure);
        if let Some(splicer) = self.splicer.as_mut().filter(|_| !unreadable) {
            splicer.observe(self.parser.frame());
        }
        // The provider's own error event goes to the caller, unless the stream may yet go on.
        if !unreadable && !self.unsent.is_holding && self.splicer.is_none() {
            self.unsent.ready_bytes = self.parser.scanner.whole();
        }
        self.end = Some(if unreadable { End::Failed(error) } else { End::Reported(error) });
    }

    #[inline(always)]
    fn on_frame(&mut self) -> Result<(), ModelError> {
        let marks = self.parser.answer.marks;
        self.restart_clocks();
        if let Some(on_id) = &self.source.exchange.on_id {
            stored::shown_in(self.parser.frame(), &**on_id);
        }
        for watcher in &mut self.watchers {
            let watched = self.parser.answer.events.iter().try_for_each(watcher);
            watched.map_err(|error| self.source.exchange.own_error(error))?;
        }
        let resumable = self.splicer.is_some();
        self.unsent.is_holding |= self.parser.answer.ended
            || marks.tool && resumable
            || marks.ending && (resumable || self.kept.is_some());

        if let Some(splicer) = &mut self.splicer {
            let frame = self.parser.frame();
            let events = &self.parser.answer.events;
            splicer.observe(frame);
            if splicer.is_continuing() {
                // The splicer does its own holding, and writes its own bytes.
                let fed = splicer.feed(frame, events, &mut self.unsent.events);
                fed.map_err(|failure| self.source.exchange.fail(failure))?;
                self.unsent.ready_bytes = self.parser.scanner.whole();
                self.unsent.ready_events = self.unsent.events.len();
                return self.check_size();
            } else if !self.unsent.is_holding {
                splicer.delivered(frame, events);
            }
        }
        // Nearly every frame has one event, which `extend` would be slow to move.
        if self.unsent.is_holding && self.unsent.events.len() > MANY_EVENTS {
            self.join_events();
        } else if let Some(last) = self.parser.answer.events.pop() {
            if !self.parser.answer.events.is_empty() {
                self.unsent.events.extend(self.parser.answer.events.drain(..));
            }
            self.unsent.events.push_back(last);
        }
        if self.unsent.is_holding {
            self.unsent.held_bytes = self.parser.scanner.whole() - self.unsent.ready_bytes;
        } else {
            self.unsent.ready_bytes = self.parser.scanner.whole();
            self.unsent.ready_events = self.unsent.events.len();
            self.unsent.is_releasable |= marks.visible || marks.tool;
            self.unsent.is_holding = self.unsent.holds_after_the_id && self.parser.has_begun();
        }
        self.check_size()
    }

    /// Restarts the clocks that the frame which the parser has just read bears on.
    #[inline(always)]
    fn restart_clocks(&mut self) {
        let marks = self.parser.answer.marks;
        if !marks.progress && !marks.ending {
            return;
        }
        let was_closing = mem::replace(&mut self.closing, self.parser.is_closing());
        let exchange = &mut self.source.exchange;
        if marks.progress {
            exchange.report_output();
        }
        let settings = &exchange.settings;
        let answer = &self.parser.answer;
        // Only text has a minimum rate: a model may rightly be silent while it thinks or calls a tool.
        if settings.min_bytes_per_minute > 0
            && marks.text_bytes > 0
            && !answer.block_open
            && !self.closing
        {
            let so_far = self.trickled.map(|bytes| bytes + marks.text_bytes as usize);
            self.trickled = so_far.filter(|bytes| *bytes < settings.min_bytes_per_minute);
            if self.trickled.is_none() {
                self.trickled = Some(0);
                let minute = exchange.stretch.of(Duration::from_secs(60).min(settings.no_output));
                self.source.allow_on(Clock::Throughput, minute);
            }
        } else if marks.progress || self.closing != was_closing {
            let limit = if self.closing {
                settings.closing()
            } else {
                exchange.stretch.of(settings.no_output)
            };
            self.trickled = None;
            self.source.allow(limit);
        }
    }

    #[inline(always)]
    fn hold_buffers(&mut self, holds: bool) {
        if mem::replace(&mut self.has_buffers, holds) == holds {
            return;
        }
        // On a thread that is ending there is no spare set, and the reader keeps its own.
        _ = SPARE.try_with(|spare| {
            let (parser, queue) = &mut *spare.borrow_mut();
            self.parser.swap_buffers(parser);
            if self.unsent.events.is_empty()
                && self.unsent.events.capacity() <= ParserBuffers::MAX_EVENTS
            {
                mem::swap(&mut self.unsent.events, queue);
            }
        });
    }

    /// Adds the frame's events to the last one that is held where it can, since each takes more room
    /// than a token does.
    fn join_events(&mut self) {
        for event in self.parser.answer.events.drain(..) {
            let is_held = self.unsent.events.len() > self.unsent.ready_events;
            if !self.unsent.events.back_mut().is_some_and(|last| is_held && last.extend(&event)) {
                self.unsent.events.push_back(event);
            }
        }
    }

    #[inline(always)]
    fn check_size(&mut self) -> Result<(), ModelError> {
        let unreleased = if self.view.is_none() { self.unsent.ready_bytes } else { 0 };
        let kept = self.kept.as_ref().map_or(0, |kept| kept.size());
        let noted = self.splicer.as_ref().map_or(0, |splicer| splicer.size());
        let noted = noted.max(self.transcript.as_ref().map_or(0, Vec::len));
        let exchange = &self.source.exchange;
        let waiting = if self.view.is_none() || self.unsent.is_holding {
            self.unsent.events.len()
        } else {
            0
        };
        let held =
            unreleased + self.unsent.held_bytes + waiting * Answer::EVENT_SIZE + kept.max(noted);
        self.source.counted.set(held + self.parser.scanner.unfinished(), &exchange.request);
        if held > exchange.settings.max_held {
            return Err(exchange.fail(Failure::too_much_held(exchange.settings.max_held)));
        }
        Ok(())
    }
}

// The buffers that a reader needs only while it reads a chunk.
//
// A reader that waits leaves them to the next one on its thread. So an open stream holds none, and
// a thousand streams share one set, which stays in the cache.
thread_local! {
    static SPARE: RefCell<(ParserBuffers, VecDeque<Event>)> = RefCell::default();
}
