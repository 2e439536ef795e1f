//! Sends an attempt, and chooses how its response is read.

use std::{
    future::poll_fn,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Response, StatusCode, header, response::Parts};
use http_body::Body;
use tower::Service;
use tracing::Instrument;

use super::{Exchange, Reader, Remainder, erase::BoxBody, source::Source};
use crate::{
    base::BoxError,
    model::{Delivery, ModelError, ModelRequest, ModelResponse, Payload, Stage},
    wire::{ErrorKind, Failure, classify},
};

/// How much of an error's body is inspected, and for how long. The rest is still handed over.
const INSPECTED: usize = 64 << 10;
const INSPECTED_FOR: Duration = Duration::from_secs(2);

type Outcome = Result<ModelResponse, ModelError>;

/// Sends `request`, which is the exchange's own or a continuation of it.
pub(crate) fn send<S, B>(
    client: &mut S,
    request: ModelRequest,
    exchange: Exchange,
) -> BoxFuture<'static, Outcome>
where
    S: Service<ModelRequest, Response = Response<B>, Error = BoxError>,
    S::Future: Send + 'static,
    B: Body<Data = Bytes, Error = BoxError> + Send + 'static,
{
    if let Some(defect) = request.defect() {
        return std::future::ready(Err(exchange.adopt(defect.clone()))).boxed();
    }
    let span = exchange.span.clone();
    let response = span.in_scope(|| client.call(request));
    let response = response
        .map(|result| result.map(|response| response.map(|body| Box::pin(body) as BoxBody)));
    response.then(|result| open(result, exchange)).instrument(span).boxed()
}

async fn open(result: Result<Response<BoxBody>, BoxError>, mut exchange: Exchange) -> Outcome {
    let (head, body) = result.map_err(|error| exchange.fail_below(error))?.into_parts();
    exchange.status = Some(head.status);
    exchange.span.record("http.response.status_code", head.status.as_u16());
    if !head.status.is_success() {
        return Ok(inspect_error(head, Source::new(body, exchange)).await);
    }

    let encoding = head.headers.get(header::CONTENT_ENCODING);
    let readable = matches!(head.status, StatusCode::OK | StatusCode::CREATED)
        && encoding.is_none_or(|encoding| encoding.as_bytes().eq_ignore_ascii_case(b"identity"));
    let (continuing, enough) = (exchange.continuing, bytes_to_hold(&head, &exchange));
    let Some(dialect) = exchange.request.dialect().filter(|_| readable) else {
        if continuing {
            return Err(exchange.fail(not_spliceable()));
        }
        exchange.report_output();
        exchange.call.control.set_thinking(false);
        let response = ModelResponse::new(head, &exchange, Stage::Held);
        let rest = Remainder::new(Bytes::new(), Source::new(body, exchange), false);
        return read_ahead(response.with_payload(rest), enough).await;
    };

    let mut reader = Reader::new(dialect, Source::new(body, exchange));
    // A continuation has no release to wait for: the caller is already reading.
    if continuing || poll_fn(|cx| reader.poll_release(cx)).await {
        return Ok(reader.release(head));
    }
    let response = reader.conclude_held(head)?;
    // The rest of a whole answer is read to free the connection. An error may be retried at once.
    let enough = match (response.reply(), response.error()) {
        (Some(_), _) => response.0.max_held,
        (None, Some(_)) => 0,
        (None, None) => enough,
    };
    read_ahead(response, enough).await
}

/// For a body in an unknown format. A document is held whole, so that a cut can be retried. A
/// stream is held for one chunk, which shows that it has begun.
fn bytes_to_hold(head: &Parts, exchange: &Exchange) -> usize {
    let kind = head.headers.get(header::CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    let whole = if exchange.request.profile().stream {
        exchange.delivery() == Delivery::Complete
    } else {
        kind.starts_with(b"application/json") || exchange.request.dialect().is_some()
    };
    if whole { exchange.settings.max_held } else { 1 }
}

async fn read_ahead(mut response: ModelResponse, enough: usize) -> Outcome {
    let content = &mut *response.0;
    let Payload::Settled(rest) = content.payload.get_mut() else { return Ok(response) };
    if let Some(error) = rest.fill(enough).await {
        return Err(error);
    }
    // What follows the end of an answer may be dropped, and then the length would be wrong.
    let length = content
        .head
        .headers
        .get(header::CONTENT_LENGTH)
        .and_then(|n| n.to_str().ok()?.parse().ok());
    if (content.reply.is_some() || content.error.is_some()) && length != rest.exact_size() {
        content.head.headers.remove(header::CONTENT_LENGTH);
    }
    Ok(response)
}

async fn inspect_error(head: Parts, mut source: Source) -> ModelResponse {
    let exchange = source.exchange.clone();
    source.allow(INSPECTED_FOR);
    let mut rest = Remainder::new(Bytes::new(), source, false);
    // If the body fails, the status still says what happened.
    rest.fill(INSPECTED).await;
    let body = &rest.bytes[..rest.bytes.len().min(INSPECTED)];
    let failure = classify::status(
        head.status,
        &head.headers,
        body,
        exchange.request.body(),
        SystemTime::now(),
    );
    let mut response = ModelResponse::new(head, &exchange, Stage::Held);
    response.0.error = Some(exchange.fail(failure));
    response.with_payload(rest)
}

pub(super) fn not_spliceable() -> Failure {
    Failure::new(ErrorKind::CannotResume, "the continuation is compressed or in another format")
}
