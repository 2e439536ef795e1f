//! Sends an attempt, and reads it up to its release or its end.

use std::{future::poll_fn, task::Poll, time::SystemTime};

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header, response::Parts};
use tracing::Instrument;

use super::{Erased, Exchange, Reader, Remainder, remainder::Rest, source::Source};
use crate::{
    model::{Delivery, ModelError, ModelRequest, ModelResponse, Outcome, Pieces},
    stall::Watchdog,
    wire::{Dialect, ErrorKind, Failure, Reply, classify, request::Purpose},
};

/// How much of an error's body is inspected. The rest is still handed over.
const INSPECTED: usize = 64 << 10;
/// How much of a download is held. It covers a list or a status, and large files stream on.
const HELD_OF_A_DOWNLOAD: usize = 1 << 20;

/// How far an attempt has been read.
pub(crate) enum Progress {
    /// To the model's first output, where a race with a hedge is decided.
    Output(Box<Reader>, Parts),
    /// To its release. The reader has yet to be made the response's body.
    Live(ModelResponse, Box<Reader>),
    /// To its end. The reader is that of a background job, which runs on without its connection.
    Ended(Outcome, Option<Box<Reader>>),
}

impl Progress {
    /// The outcome of an attempt that has ended without an answer.
    pub(crate) fn failure(&self) -> Option<&Outcome> {
        let Self::Ended(outcome, _) = self else { return None };
        let has_answer = |response: &ModelResponse| {
            response.error().is_none() && !response.0.reply.as_ref().is_some_and(Reply::is_empty)
        };
        (!outcome.as_ref().is_ok_and(has_answer)).then_some(outcome)
    }
}

/// Sends `request` at once. It is the exchange's own request, or a continuation of it. When a `job`
/// is rejoined, its reader reads the new response.
pub(crate) fn send(
    client: &mut Erased,
    request: Result<ModelRequest, ModelError>,
    mut exchange: Exchange,
    mut job: Option<Box<Reader>>,
) -> impl Future<Output = Progress> + use<> {
    let span = exchange.span.clone();
    let facts = exchange.facts.clone();
    let sent = request
        .and_then(|request| request.for_attempt(facts))
        .map(|r| span.in_scope(|| client.call(r)));
    let attempt = async move {
        let head = async {
            let mut sent = sent.map_err(|error| exchange.own_error(error))?;
            let mut watchdog = Watchdog::new(exchange.stretch.of(exchange.first_clock().limit));
            let invalid = |why: &String| ModelError::new(ErrorKind::InvalidRequest, why);
            let defect = || exchange.facts.defect.get().map(invalid);
            let head = poll_fn(|cx| {
                exchange.lease.iter().for_each(|lease| lease.renew(cx));
                if let Some(defect) = defect() {
                    return Poll::Ready(Err(defect.into()));
                }
                match exchange.poll_below(exchange.first_clock(), || sent.as_mut().poll_head(cx)) {
                    Ok(head) => Poll::Ready(defect().map_or(head, |defect| Err(defect.into()))),
                    Err(limit) => {
                        watchdog.poll_silence(cx, limit).map(|stalled| Err(stalled.into()))
                    }
                }
            });
            let head = head.await.map_err(|error| exchange.fail_below(error))?;
            Ok((head, sent, watchdog.for_the_body()))
        };
        let (head, body, watchdog) = match head.await {
            Ok(head) => head,
            Err(error) => return Progress::Ended(Err(error), job),
        };
        exchange.record_head(&head);
        let dialect = readable_dialect(&head, &exchange);
        let continuing = exchange.continuing;
        let source = Source::new(body, watchdog, exchange);
        let Some(dialect) = dialect else {
            let outcome = Box::pin(read_other(head, source, job.is_some())).await;
            return Progress::Ended(outcome, job);
        };
        source.exchange.offer_head(&head);
        let mut reader = match job.take() {
            Some(mut job) => {
                job.rejoin(source);
                job
            }
            None => Reader::new(dialect, source),
        };
        // If the caller is reading already, the response need not be released again.
        if continuing || reader.is_released() || reader.exchange().starts_unrejoinable_job() {
            Progress::Live(reader.release(head), reader)
        } else if poll_fn(|cx| reader.poll_output(cx)).await {
            Progress::Output(reader, head)
        } else {
            read_answer(head, reader).await
        }
    };
    attempt.instrument(span)
}

fn readable_dialect(head: &Parts, exchange: &Exchange) -> Option<Dialect> {
    let encoding = head.headers.get(header::CONTENT_ENCODING);
    let readable = matches!(head.status, StatusCode::OK | StatusCode::CREATED)
        && encoding.is_none_or(|encoding| encoding.as_bytes().eq_ignore_ascii_case(b"identity"));
    exchange.request.dialect().filter(|_| readable)
}

/// Reads on to the release or the end.
pub(crate) async fn read_answer(head: Parts, mut reader: Box<Reader>) -> Progress {
    if poll_fn(|cx| reader.poll_release(cx)).await {
        return Progress::Live(reader.release(head), reader);
    } else if let Some(error) = reader.break_off() {
        return Progress::Ended(Err(error), Some(reader));
    }
    let enough = bytes_to_hold(&head, reader.exchange());
    // Boxed before the wait, so that the future of every call need not have room for the rest.
    let completing = match reader.conclude_held(head) {
        Ok((response, rest)) => Box::pin(complete(response, rest, enough)),
        Err(error) => return Progress::Ended(Err(error), None),
    };
    Progress::Ended(completing.await, None)
}

/// Reads an error, or a response in no known dialect.
async fn read_other(head: Parts, mut source: Source, rejoining: bool) -> Outcome {
    if !head.status.is_success() {
        return Ok(inspect_error(head, source).await);
    } else if source.exchange.continuing || rejoining {
        return Err(source.exchange.fail(Failure::not_spliceable()));
    }
    source.exchange.report_output();
    let response = ModelResponse::new(head, &source.exchange);
    source.may_pause = !source.exchange.request.profile().is_a_model_call();
    source.may_idle = source.may_pause && has_type(&response.0.head, "text/event-stream");
    let enough =
        if source.may_idle { 0 } else { bytes_to_hold(&response.0.head, &source.exchange) };
    complete(response, Remainder::new(Bytes::new(), source, Rest::Unread), enough).await
}

/// Reads the body of a response that is not live. Of one in an unknown format, it reads only
/// `enough` bytes.
async fn complete(mut response: ModelResponse, mut rest: Remainder, enough: usize) -> Outcome {
    // The rest of a whole answer is read to free the connection. An error may be retried at once.
    let content = &mut *response.0;
    let enough = match (&content.reply, &content.error) {
        (Some(_), _) => content.max_held,
        (None, Some(_)) => 0,
        (None, None) => enough,
    };
    rest.fill(enough).await.map_or(Ok(()), Err)?;
    // What follows the end of an answer may be dropped, and then the length would be wrong.
    let headers = &mut content.head.headers;
    let length = headers.get(header::CONTENT_LENGTH).and_then(|n| n.to_str().ok()?.parse().ok());
    if (content.reply.is_some() || content.error.is_some()) && length != rest.exact_size() {
        headers.remove(header::CONTENT_LENGTH);
    }
    Ok(response.with_body(rest))
}

/// For a body in an unknown format. A document is held whole, so that a cut can be retried. A
/// stream is held for one chunk, which shows that it has begun.
fn bytes_to_hold(head: &Parts, exchange: &Exchange) -> usize {
    let is_json = has_type(head, "application/json");
    let profile = exchange.request.profile();
    let max_held = exchange.settings.max_held;
    match profile.stream {
        true if exchange.delivery() == Delivery::Complete => max_held,
        false if is_json && profile.purpose == Purpose::Manage => max_held.min(HELD_OF_A_DOWNLOAD),
        false if is_json || profile.dialect.is_some() => max_held,
        _ => 1,
    }
}

fn has_type(head: &Parts, expected: &str) -> bool {
    let given = head.headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    given.and_then(|kind| kind.split(';').next()).is_some_and(|kind| kind.trim() == expected)
}

async fn inspect_error(mut head: Parts, source: Source) -> ModelResponse {
    let exchange = source.exchange.clone();
    let mut rest = Remainder::new(Bytes::new(), source, Rest::Error);
    // If the body fails, the status still says what happened.
    rest.fill(INSPECTED).await;
    let body = &rest.bytes[..rest.bytes.len().min(INSPECTED)];
    let request = exchange.request.body();
    let failure = classify::status(head.status, &head.headers, body, request, SystemTime::now());
    if let Some(clean) = exchange.without_configured_key(&rest.bytes) {
        rest = Remainder::of(clean.into());
        head.headers.remove(header::CONTENT_LENGTH);
    }
    for value in head.headers.values_mut() {
        if exchange.without_configured_key(value.as_bytes()).is_some() {
            *value = HeaderValue::from_static("[redacted]");
        }
    }
    let mut response = ModelResponse::new(head, &exchange);
    response.0.error = Some(exchange.fail(failure));
    response.with_body(rest)
}
