//! What a [`Reader`] becomes when its answer has ended, or a background job has lost its connection.

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header, response::Parts};

use super::{End, Reader, Unsent};
use crate::{
    base::usage::Usage,
    model::{
        ModelError, ModelRequest, ModelResponse, Outcome,
        read::{Remainder, remainder::Rest, source::Source, spans},
        request::secrets,
    },
    wire::{self, Dialect, ErrorKind, Event, Facts, Failure, FinishReason, Reply, Splicer},
};

/// What a continuation takes over from the attempt that broke off.
pub(crate) struct Carry {
    pub(crate) splicer: Box<Splicer>,
    kept: Option<Box<Reply>>,
    transcript: Option<Vec<u8>>,
    usage: Option<Usage>,
    delivered: u64,
}

impl Reader {
    /// Makes this attempt the continuation of an earlier one.
    pub(crate) fn continue_from(&mut self, mut carry: Carry, prefill: bool) {
        carry.splicer.begin_continuation(prefill);
        self.splicer = Some(carry.splicer);
        self.kept = carry.kept;
        self.transcript = carry.transcript;
        self.earlier_usage = carry.usage.map(Box::new);
        self.delivered = carry.delivered;
    }

    /// The provider's id for the answer.
    pub(crate) fn id(&self) -> Option<&str> {
        self.parser.answer.identity.id()
    }

    /// The response of an answer that is still streaming, without its body.
    pub(in crate::model::read) fn release(&mut self, mut head: Parts) -> ModelResponse {
        // With a length, a proxy's client would take the last byte for a clean end.
        head.headers.remove(http::header::CONTENT_LENGTH);
        if self.source.exchange.settings.has_policies {
            // A clone would pin the client's read buffer for as long as the stream lasts.
            let copy = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes()).ok();
            let headers = head.headers.iter();
            let copies = headers.filter_map(|(name, value)| Some((name.clone(), copy(value)?)));
            self.headers = Some(Box::new(copies.collect()));
        }
        let mut response = ModelResponse::new(head, &self.source.exchange);
        response.0.live = true;
        response.0.own_events = Some(self.parser.own_events());
        response.0.ran_no_tool = self.parser.ran_no_tool();
        response
    }

    /// The outcome of an answer that the caller has seen part of, and what is needed to resume it.
    pub(crate) fn conclude_live(mut self: Box<Self>) -> (Outcome, Option<Carry>) {
        let finished = match self.end.take() {
            Some(End::Reported(error) | End::Failed(error)) => Err(error),
            Some(End::Foreign) => Err(self.source.exchange.fail(Failure::not_spliceable())),
            Some(End::Whole) | None => self.require_tool_call().and_then(|()| self.finish_splice()),
        };
        let Err(error) = finished else {
            let (mut head, ()) = Response::new(()).into_parts();
            head.status = self.source.exchange.status.unwrap_or_default();
            head.headers = self.headers.take().map(|headers| *headers).unwrap_or_default();
            let (response, rest) = self.into_whole(head, true);
            return (Ok(response.with_body(rest)), None);
        };
        let error = self.stamp(error);
        let usage = self.total_usage();
        let Self { splicer, kept, transcript, delivered, .. } = *self;
        (Err(error), splicer.map(|splicer| Carry { splicer, kept, transcript, usage, delivered }))
    }

    /// The outcome of an answer that ended before the caller saw any of it.
    pub(in crate::model::read) fn conclude_held(
        mut self: Box<Self>,
        head: Parts,
    ) -> Result<(ModelResponse, Remainder), ModelError> {
        let reported = match self.end.take() {
            Some(End::Whole) | None => match self.require_tool_call() {
                Ok(()) => return Ok(self.into_whole(head, false)),
                Err(error) => Some(self.stamp(error)),
            },
            Some(End::Failed(error)) => return Err(self.stamp(error)),
            Some(End::Reported(error)) => Some(self.stamp(error)),
            Some(End::Foreign) => None,
        };
        let Self { source, mut parser, .. } = *self;
        let mut response = ModelResponse::new(head, &source.exchange);
        let kind = if reported.is_some() { Rest::Optional } else { Rest::Unread };
        let rest = Remainder::new(parser.scanner.take_all(), source, kind);
        response.0.usage = parser.answer.usage;
        response.0.error = reported;
        Ok((response, rest))
    }

    /// Fails an answer that announced a tool call and has none.
    fn require_tool_call(&mut self) -> Result<(), ModelError> {
        let Some(failure) = self.parser.answer.missing_tool_call() else { return Ok(()) };
        self.splicer.iter_mut().for_each(|splicer| splicer.expect_tool());
        Err(self.source.exchange.fail(failure))
    }

    fn finish_splice(&mut self) -> Result<(), ModelError> {
        let Some(splicer) = &mut self.splicer else { return Ok(()) };
        let exchange = &self.source.exchange;
        // Tool calls have been held, so a broken one can still be kept from the caller.
        let mut held = Reply::default();
        self.unsent.events.iter().chain(splicer.held_events()).for_each(|event| held.push(event));
        let reason = self.parser.answer.finish_reason();
        let is_malformed = || !held.tool_calls().iter().all(|call| call.is_well_formed());
        let finished = if reason == FinishReason::ToolCalls && is_malformed() {
            Err(Failure::new(ErrorKind::BadSample, "a tool call is malformed"))
        } else {
            splicer.finish(&mut self.unsent.events, &reason, exchange.settings.max_held)
        };
        finished.map_err(|failure| exchange.fail(failure))
    }

    fn into_whole(mut self: Box<Self>, head: Parts, live: bool) -> (ModelResponse, Remainder) {
        let usage = self.parser.answer.usage;
        self.unsent.events.extend(self.total_usage().map(Event::Usage));
        self.unsent.events.push_back(Event::Finish(self.parser.answer.finish_reason()));
        let bytes = self.take_last_bytes();
        let summary = self.summary(&bytes);

        let Self { source, kept, unsent: Unsent { events, .. }, parser, .. } = *self;
        let reply = kept.map(|kept| *kept).or((!live).then(Reply::default)).map(|mut reply| {
            events.iter().for_each(|event| reply.push(event));
            reply.facts.clone_from(&summary.facts);
            reply
        });
        spans::record_usage(&source.exchange.span, usage);
        let mut response = ModelResponse::new(head, &source.exchange);
        response.0.ran_no_tool = parser.ran_no_tool();
        let mut rest = Remainder::new(bytes, source, Rest::Optional);
        rest.events = Some(events);
        rest.summary = Some(summary);
        response.0.reply = reply;
        response.0.usage = usage;
        response.0.live = live;
        (response, rest)
    }

    /// The facts of a whole answer, and all of it if its turn was kept.
    fn summary(&mut self, last_bytes: &[u8]) -> Reply {
        let request = &self.source.exchange.request;
        let answer = &mut self.parser.answer;
        let mut reply = Reply::default();
        if let Some((mut bytes, dialect)) = self.transcript.take().zip(request.dialect()) {
            bytes.extend_from_slice(last_bytes);
            reply = wire::reply_with_turn(dialect, request.profile(), bytes.into());
            let is_closing = |event: &&Event| matches!(event, Event::Usage(_) | Event::Finish(_));
            self.unsent.events.iter().filter(is_closing).for_each(|event| reply.push(event));
        }
        let mut identity = std::mem::take(&mut answer.identity);
        if identity.model().is_none() {
            identity.note("", request.model().unwrap_or_default());
        }
        reply.facts = Facts { has_other_output: answer.has_other_output, identity, ..reply.facts };
        reply
    }

    fn take_last_bytes(&mut self) -> Bytes {
        let last = match &mut self.splicer {
            Some(splicer) if splicer.is_continuing() => {
                self.source.close();
                return splicer.take().into();
            }
            _ if self.parser.answer.ended => self.parser.scanner.take_all(),
            // Anything further is half an event.
            _ => self.parser.scanner.take(self.unsent.ready_bytes + self.unsent.held_bytes),
        };
        let ending = self.lacks_end_marker.then(|| self.parser.missing_ending(&last));
        let Some(ending) = ending.filter(|ending| !ending.is_empty()) else { return last };
        tracing::warn!(
            "a whole answer's stream stopped before its end, so its usage may be missing"
        );
        [&last[..], &ending].concat().into()
    }

    fn total_usage(&self) -> Option<Usage> {
        let earlier = self.earlier_usage.as_deref().copied();
        earlier.into_iter().chain(self.parser.answer.usage).reduce(|a, b| a + b)
    }

    /// Adds to `error` how far the attempt had got.
    pub(super) fn stamp(&self, mut error: ModelError) -> ModelError {
        spans::record_usage(&self.source.exchange.span, self.parser.answer.usage);
        error.0.usage = self.parser.answer.usage;
        error.0.delivered = self.delivered;
        error.0.since_output = self.parser.answer.has_output().then(|| self.source.since_output());
        error.0.ran_no_tool = self.parser.ran_no_tool();
        if self.exchange().starts_unrejoinable_job() {
            error.0.job = self.id().map(str::to_owned);
        }
        error
    }

    /// The id of the background job that this reads, while that may be running.
    pub(crate) fn job(&self) -> Option<&str> {
        self.parser.job.as_ref()?.running()
    }

    pub(crate) fn can_rejoin(&self) -> bool {
        self.parser.job.as_ref().is_some_and(|job| !job.refused)
    }

    /// Takes the failure that has ended the stream of a running job.
    pub(crate) fn break_off(&mut self) -> Option<ModelError> {
        self.job()?;
        let error = match self.end.take()? {
            End::Failed(error) | End::Reported(error) => self.stamp(error),
            end => {
                self.end = Some(end);
                return None;
            }
        };
        self.source.close();
        Some(error)
    }

    /// The request for the rest of the job's events. A job stays with its origin, but gets the
    /// `current` request's key, which may have been refreshed.
    pub(crate) fn rejoining(&self, current: &ModelRequest) -> Result<ModelRequest, ModelError> {
        let created = &self.source.exchange.request;
        let at_home = secrets::origin(created.uri()) == secrets::origin(current.uri());
        let (mut head, _) =
            Request::from(if at_home { current } else { created }.clone()).into_parts();
        let uri = self.parser.job.as_ref().and_then(|job| job.rest(created.uri()));
        let unnumbered = || ModelError::new(ErrorKind::CannotResume, "its events have no numbers");
        head.method = Method::GET;
        head.uri = uri.ok_or_else(unnumbered)?;
        for name in [header::CONTENT_TYPE, header::CONTENT_LENGTH] {
            head.headers.remove(name);
        }
        Ok(ModelRequest::from(Request::from_parts(head, Bytes::new()))
            .with_dialect(Dialect::Responses))
    }

    /// Goes on with the response to that request.
    pub(in crate::model::read) fn rejoin(&mut self, mut source: Source) {
        source.exchange.request = self.source.exchange.request.clone();
        source.allow(source.exchange.stretch.of(source.exchange.settings.no_output));
        self.source = source;
        self.parser.rejoin(self.unsent.ready_bytes + self.unsent.held_bytes);
    }
}
