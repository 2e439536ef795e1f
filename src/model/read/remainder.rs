use std::{
    collections::VecDeque,
    future::poll_fn,
    mem,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::Frame;

use super::source::{Source, Stop};
use crate::{
    model::{Counted, ModelError, NextPiece, Piece, Pieces, View},
    wire::{ErrorKind, Event, Failure, Reply},
};

/// How long the call waits for the body of an error status, before it goes by the status alone.
const INSPECTED_FOR: Duration = Duration::from_secs(2);
/// How long to read on after the end marker, which only saves the connection.
const AFTER_THE_END: Duration = Duration::from_secs(2);
/// Held bytes are handed over in frames of this size. Given one large frame, a server would drop
/// the body and keep the bytes, which the memory budget would no longer count.
const LARGEST_FRAME: usize = 256 << 10;

/// What the rest of a body is, and so how long it may take.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Rest {
    /// The answer has ended, so whatever happens to the rest is no error.
    #[default]
    Optional,
    /// In a format that is not read. Anything but whitespace counts as output.
    Unread,
    /// The body of an error status. It is never output, so it must end in time.
    Error,
}

/// A body that needs no more parsing: the part that was already read, and then the rest as it
/// comes.
#[derive(Default)]
pub(crate) struct Remainder {
    pub(super) bytes: Bytes,
    /// The events in `bytes`, if they were read in a dialect.
    pub(super) events: Option<VecDeque<Event>>,
    pub(super) summary: Option<Reply>,
    /// `None` once the body has stopped.
    source: Option<Source>,
    /// Dropped with the source.
    guard: Option<Box<dyn Send>>,
    counted: Counted,
    kind: Rest,
    trailers: Option<Box<HeaderMap>>,
    error: Option<ModelError>,
}

impl Remainder {
    pub(super) fn new(bytes: Bytes, mut source: Source, kind: Rest) -> Self {
        source.allow(match kind {
            Rest::Optional => source.exchange.settings.closing().min(AFTER_THE_END),
            Rest::Unread => source.unread_allowance(),
            Rest::Error => INSPECTED_FOR,
        });
        let counted = mem::take(&mut source.counted);
        let mut this = Self { bytes, counted, source: Some(source), kind, ..Self::default() };
        if this.source.as_ref().is_some_and(|source| source.body.is_none()) {
            this.stop(Stop::End);
        }
        this
    }

    pub(crate) fn of(bytes: Bytes) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// Reads ahead until `enough` bytes are held, or the body stops. A failure is kept for whoever
    /// reads the body, and returned too.
    pub(super) async fn fill(&mut self, enough: usize) -> Option<ModelError> {
        let mut more = BytesMut::new();
        while self.bytes.len() + more.len() < enough && self.source.is_some() {
            match poll_fn(|cx| self.poll_chunk(cx)).await {
                Ok(chunk) if self.bytes.is_empty() => self.bytes = chunk,
                Ok(chunk) => more.extend_from_slice(&chunk),
                Err(Stop::Spent) if self.kind == Rest::Error => break,
                Err(stop) => self.stop(stop),
            }
            if let Some(source) = &self.source {
                self.counted.at_least(self.bytes.len() + more.len(), &source.exchange.request);
            }
        }
        if !more.is_empty() {
            self.bytes = [&self.bytes[..], &more].concat().into();
        }
        if let Some(source) = self.source.as_mut().filter(|_| self.kind == Rest::Error) {
            source.allow(source.exchange.settings.no_output);
        }
        self.error.clone()
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Stop>> {
        let Some(source) = &mut self.source else { return Poll::Ready(Err(Stop::End)) };
        let chunk = ready!(source.poll_chunk(cx))?;
        let settings = &source.exchange.settings;
        if self.kind == Rest::Unread && !chunk.trim_ascii().is_empty() {
            source.allow(source.unread_allowance());
        } else if self.kind == Rest::Error && source.watchdog.bytes > settings.max_held as u64 {
            let error = ModelError::raw(Failure::too_much_held(settings.max_held));
            return Poll::Ready(Err(Stop::Broken(error.into())));
        }
        Poll::Ready(Ok(chunk))
    }

    fn stop(&mut self, stop: Stop) {
        let Some(mut source) = self.source.take() else { return };
        self.guard = None;
        self.trailers = source.trailers.take();
        if self.kind != Rest::Optional && !matches!(stop, Stop::End) {
            self.error = Some(source.error(stop));
        }
    }
}

impl Pieces for Remainder {
    fn poll_piece(&mut self, cx: &mut Context<'_>, view: View) -> Poll<NextPiece> {
        let frame = |frame| Poll::Ready(Some(Ok(Piece::Frame(frame))));
        match (view, &mut self.events) {
            (View::Bytes, _) if !self.bytes.is_empty() => {
                self.events.iter_mut().for_each(|events| *events = VecDeque::new());
                return frame(Frame::data(
                    self.bytes.split_to(self.bytes.len().min(LARGEST_FRAME)),
                ));
            }
            (View::Bytes, _) => {}
            (_, Some(events)) => {
                if let Some(event) = events.pop_front() {
                    return Poll::Ready(Some(Ok(Piece::Event(event))));
                }
            }
            (_, None) => {
                let message = "the response is compressed or in an unknown dialect: read its bytes";
                let unknown = || ModelError::new(ErrorKind::UnknownFormat, message);
                return Poll::Ready(Some(Err(self.error.take().unwrap_or_else(unknown))));
            }
        }
        // Events need none of the rest, but reading it lets the connection be used again.
        while self.source.is_some() {
            match ready!(self.poll_chunk(cx)) {
                Ok(chunk) if view == View::Bytes => return frame(Frame::data(chunk)),
                Ok(_) => {}
                Err(stop) => self.stop(stop),
            }
        }
        match self.trailers.take() {
            Some(trailers) if view == View::Bytes => frame(Frame::trailers(*trailers)),
            _ => Poll::Ready(self.error.take().map(Err)),
        }
    }

    fn take_summary(&mut self) -> Option<Reply> {
        self.summary.take()
    }

    fn id(&self) -> Option<&str> {
        self.summary.as_ref()?.id()
    }

    fn hold_while_open(&mut self, guard: Box<dyn Send>) {
        self.guard = self.source.is_some().then_some(guard);
    }

    fn hang_up(&mut self) {
        (self.source, self.guard) = (None, None);
    }

    fn exact_size(&self) -> Option<u64> {
        let all_here = self.source.is_none() && self.error.is_none() && self.trailers.is_none();
        all_here.then_some(self.bytes.len() as u64)
    }
}
