use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use tokio::time::Instant;

use super::{Below, Exchange, Silence, erase::BoxTransfer};
use crate::{
    base::{BoxError, duration, duration::NEVER},
    model::{Counted, ModelError},
    stall::{Clock, Watchdog},
    wire::{ErrorKind, Failure},
};

/// Why there is no next chunk.
pub(super) enum Stop {
    End,
    Broken(BoxError),
    /// The allowance is spent. The body is still there.
    Spent,
    Deadline,
}

/// The provider's body, under its clocks.
pub(super) struct Source {
    /// `None` once it has ended or failed.
    pub(super) body: Option<BoxTransfer>,
    pub(super) exchange: Exchange,
    /// What is held of the body.
    pub(super) counted: Counted,
    pub(super) trailers: Option<Box<HeaderMap>>,
    /// The longer `thinking_gap_timeout` applies just now.
    pub(super) thinking: bool,
    /// The body is not a model's answer, so `gap_timeout` does not apply.
    pub(super) may_pause: bool,
    /// The body is some other stream of events, which may be idle for any time.
    pub(super) may_idle: bool,
    pub(super) watchdog: Watchdog,
    allowance: Allowance,
    /// The clock that the allowance stands for.
    clock: Clock,
    /// The last chunk did not renew the allowance.
    fruitless: bool,
    /// How many chunks had come when it was last renewed.
    renewed_at: u64,
    /// Chunks read since the task last yielded.
    streak: u8,
}

impl Source {
    pub(super) fn new(body: BoxTransfer, watchdog: Watchdog, exchange: Exchange) -> Self {
        Self {
            body: Some(body),
            exchange,
            counted: Counted::default(),
            trailers: None,
            thinking: false,
            may_pause: false,
            may_idle: false,
            watchdog,
            allowance: Allowance::of(NEVER),
            clock: Clock::NoOutput,
            fruitless: false,
            renewed_at: 0,
            streak: 0,
        }
    }

    /// Starts a new allowance.
    pub(super) fn allow(&mut self, limit: Duration) {
        self.allow_on(Clock::NoOutput, limit);
    }

    pub(super) fn allow_on(&mut self, clock: Clock, limit: Duration) {
        self.clock = clock;
        self.allowance = Allowance::of(limit);
        self.fruitless = false;
        self.renewed_at = self.watchdog.chunks;
    }

    /// Stops the clock while the consumer handles a piece.
    pub(super) fn pause(&mut self) {
        // A slow consumer always finds a keep-alive ready, so the clock would never run. After many
        // chunks without output, it therefore runs on.
        if self.watchdog.chunks - self.renewed_at < 256 {
            self.allowance.pause();
        } else {
            self.allowance.parked = true;
            self.allowance.running_since.get_or_insert_with(Instant::now);
        }
        self.streak = 0;
    }

    /// How long a body in an unknown format may bring nothing.
    pub(super) fn unread_allowance(&self) -> Duration {
        if self.may_idle {
            NEVER
        } else {
            self.exchange.stretch.of(self.exchange.settings.no_output)
        }
    }

    pub(super) fn since_output(&self) -> Duration {
        self.allowance.spent()
    }

    /// Drops the body, and with it the connection.
    pub(super) fn close(&mut self) {
        self.body = None;
    }

    /// The next chunk, which is never empty.
    pub(super) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Stop>> {
        let deadline = &self.exchange.deadline;
        let _span = self.exchange.span.enter();
        self.exchange.lease.iter().for_each(|lease| lease.renew(cx));
        let stop = loop {
            let Some(body) = &mut self.body else { return Poll::Ready(Err(Stop::End)) };
            if deadline.is_past() {
                break Stop::Deadline;
            } else if std::mem::take(&mut self.fruitless) && self.allowance.is_spent() {
                return Poll::Ready(Err(Stop::Spent));
            } else if self.streak == 64 {
                // A body that is always ready must not starve other tasks.
                self.streak = 0;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let settings = &self.exchange.settings;
            let (clock, silence) = match self.thinking {
                _ if self.may_pause => {
                    (Clock::Gap, &Silence { limit: NEVER, below: Below::Yields })
                }
                _ if self.watchdog.chunks == 0 => {
                    (Clock::FirstResponse, self.exchange.first_clock())
                }
                true => (Clock::ThinkingGap, &settings.thinking_gap),
                false => (Clock::Gap, &settings.gap),
            };
            let next = match self.exchange.poll_below(silence, || body.as_mut().poll_frame(cx)) {
                Ok(next) => next,
                Err(limit) => {
                    self.streak = 0;
                    let now = Instant::now();
                    let stall = (limit != NEVER).then(|| self.watchdog.stalls_at(now, limit));
                    let first = earlier(earlier(stall, self.allowance.spent_at(now)), deadline.at);
                    let Some(first) = first else { return Poll::Pending };
                    ready!(self.watchdog.alarm.poll_until(cx, now, first));
                    if stall.is_some_and(|at| at <= first.max(now)) {
                        break Stop::Broken(self.watchdog.stalled(clock, limit).into());
                    } else if deadline.is_past() {
                        break Stop::Deadline;
                    }
                    return Poll::Ready(Err(Stop::Spent));
                }
            };
            self.streak += 1;
            self.fruitless = true;
            let frame = match next {
                Some(Ok(frame)) => frame,
                Some(Err(error)) => break Stop::Broken(error),
                None => break Stop::End,
            };
            self.watchdog.note_chunk(frame.data_ref().map_or(0, Bytes::len));
            match frame.into_data() {
                Ok(chunk) if chunk.is_empty() => {}
                Ok(chunk) => return Poll::Ready(Ok(chunk)),
                Err(frame) => self.trailers = frame.into_trailers().ok().map(Box::new),
            }
        };
        self.body = None;
        Poll::Ready(Err(stop))
    }

    /// The error for a body that stopped too early.
    pub(super) fn error(&mut self, stop: Stop) -> ModelError {
        self.close();
        let failure = match stop {
            Stop::End => Failure::new(ErrorKind::Cut, "the body ended before the answer did"),
            Stop::Deadline => self.exchange.deadline.failure(),
            Stop::Broken(error) => return self.exchange.fail_below(error),
            Stop::Spent => {
                let stalled = self.watchdog.stalled(self.clock, self.allowance.limit);
                return self.exchange.fail_below(stalled.into());
            }
        };
        self.exchange.fail(failure)
    }
}

fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.zip(b).map(|(a, b)| a.min(b)).or(a).or(b)
}

/// An allowance of time that chunks do not renew, unlike a stall timeout's.
///
/// It runs only while the reader waits on the provider, or reads chunks that bring nothing.
#[derive(Default)]
struct Allowance {
    limit: Duration,
    spent: Duration,
    running_since: Option<Instant>,
    /// The clock ran while the task was not being polled, so some of the time may be the
    /// consumer's.
    parked: bool,
    excused: bool,
}

impl Allowance {
    fn of(limit: Duration) -> Self {
        Self { limit, ..Self::default() }
    }

    fn spent(&self) -> Duration {
        self.spent.saturating_add(self.running_since.map_or(Duration::ZERO, |at| at.elapsed()))
    }

    /// Stops the clock, since the consumer is at work.
    #[inline(always)]
    fn pause(&mut self) {
        let Some(since) = self.running_since.take() else { return };
        let spent = self.spent.saturating_add(since.elapsed());
        // A consumer that polls well after the limit was busy elsewhere, and real output may be
        // queued behind the keep-alive that it just read. So, once, the allowance grows by that
        // lateness.
        let late = spent.saturating_sub(self.limit);
        if self.parked && !late.is_zero() && !std::mem::replace(&mut self.excused, true) {
            self.spent = self.spent.max(self.limit.saturating_sub(late));
        } else {
            self.spent = spent;
        }
        self.parked = false;
    }

    /// Called after a chunk with no output. The clock keeps running, even if the next chunk is ready.
    fn is_spent(&mut self) -> bool {
        if self.limit == NEVER {
            return false;
        }
        self.pause();
        self.running_since = Some(Instant::now());
        self.spent >= self.limit
    }

    /// For when the body is pending: keeps the clock running, and returns when it will be spent.
    fn spent_at(&mut self, now: Instant) -> Option<Instant> {
        self.parked = true;
        let since = *self.running_since.get_or_insert(now);
        (self.limit != NEVER).then(|| duration::after(since, self.limit.saturating_sub(self.spent)))
    }
}
