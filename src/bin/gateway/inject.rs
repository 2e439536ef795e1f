//! `--inject`: faults between the loop and the real provider.

use std::{
    future::ready,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, Either, StreamBody};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_retry_hook::{Config, Dialect, ModelRequest, ModelRetryLayer, client::HttpClient};

use super::{
    answer, lock,
    open_call::OpenCall,
    outgoing::{self, Sent},
};

#[derive(Clone)]
pub struct Fault {
    /// As the user wrote it.
    name: String,
    /// How long it refuses attempts. A cut or a stall has no length.
    length: Option<Duration>,
}

pub fn parse(name: &str) -> Result<Fault, BoxError> {
    let mut time = Config::new();
    let length = match name.split_once('=') {
        Some(("outage" | "rate-limit", length)) => {
            time.set("patience", length).map_err(|_| "expected a time, such as 2min")?;
            Some(time.values().patience)
        }
        _ if name == "cut" || name == "stall" => None,
        _ => return Err("the faults are outage=TIME, rate-limit=TIME, cut and stall".into()),
    };
    Ok(Fault { name: name.into(), length })
}

/// The faults, which come one after another.
pub struct Faults {
    all: Vec<Fault>,
    /// How many have struck, and when the latest began.
    progress: Mutex<(usize, Instant)>,
}

impl Faults {
    pub fn new(all: &[Fault]) -> Option<Arc<Self>> {
        let progress = Mutex::new((0, Instant::now()));
        (!all.is_empty()).then(|| Arc::new(Self { all: all.into(), progress }))
    }

    pub fn report(&self) -> String {
        let (struck, never) = self.all.split_at(lock(&self.progress).0);
        let list = |title, faults: &[Fault]| {
            let names: Vec<_> = faults.iter().map(|fault| &*fault.name).collect();
            (!names.is_empty()).then(|| format!(". {title}: {}", names.join(", ")))
        };
        [list("Injected", struck), list("Never struck", never)].into_iter().flatten().collect()
    }

    /// The fault whose turn it is and the time that it has left, if it is one that `refuses` or not.
    fn strike(&self, refuses: bool) -> Option<(&str, Duration)> {
        let (struck, since) = &mut *lock(&self.progress);
        let left = |fault: &Fault| fault.length?.checked_sub(since.elapsed());
        let lasting = self.all[..*struck].last().filter(|fault| left(fault).is_some());
        let fault = lasting.or(self.all.get(*struck)).filter(|f| f.length.is_some() == refuses)?;
        if lasting.is_none() {
            (*struck, *since) = (*struck + 1, Instant::now());
        }
        tracing::warn!(fault = fault.name, "injected");
        Some((&fault.name, fault.length.unwrap_or_default().saturating_sub(since.elapsed())))
    }

    pub async fn send(
        self: Arc<Self>,
        mut client: HttpClient,
        mut request: Request<Bytes>,
    ) -> Result<Sent, BoxError> {
        let asked = ModelRequest::from(Request::post(request.uri()).body(request.body().clone())?);
        let Some(dialect) = asked.dialect().filter(|_| request.method() == asked.method()) else {
            return outgoing::send(&mut client, request).await;
        };
        let is_at_home =
            request.extensions().get().is_none_or(|call: &Arc<OpenCall>| call.is_at_home());
        if let Some((name, left)) = is_at_home.then(|| self.strike(true)).flatten() {
            return refusal(dialect, name, left);
        }
        // The first output cannot be found in a compressed answer. A signature may cover the header.
        if !request.headers().contains_key("x-amz-date") {
            request.headers_mut().remove(header::ACCEPT_ENCODING);
        }
        let response = outgoing::send(&mut client, request).await?;
        let fault = response.status().is_success().then(|| self.strike(false)).flatten();
        let Some((name, _)) = fault else { return Ok(response) };
        let (head, body) = response.into_parts();
        let start = until_first_output(asked, body).await;
        // The pause lets the start reach the client before the connection breaks.
        let pause = if name == "cut" { Duration::from_millis(100) } else { Duration::MAX };
        let end = stream::once(sleep(pause))
            .map(|()| Err(io::Error::new(io::ErrorKind::ConnectionReset, "injected cut")));
        let body = StreamBody::new(stream::iter([Ok(Frame::data(start))]).chain(end));
        Ok(Response::from_parts(head, Either::Left(body.boxed_unsync())))
    }
}

/// Reads `body` until the library finds output in it. Of an answer that comes whole, it gives half.
async fn until_first_output(asked: ModelRequest, body: outgoing::Body) -> Bytes {
    let read = Arc::new(Mutex::new(Vec::new()));
    // Small pieces with a pause after each, since one chunk may hold the whole answer.
    let pieces = stream::try_unfold((body, Bytes::new(), read.clone()), next_piece);
    let once = Arc::new(Mutex::new(Some(Response::new(StreamBody::new(pieces.boxed())))));
    let provider =
        service_fn(move |_: Request<Bytes>| ready(lock(&once).take().ok_or("sent twice")));
    let reader = ModelRetryLayer::new().without_defaults().layer(provider);
    let is_live = reader.oneshot(asked).await.is_ok_and(|response| response.is_live());
    let read = lock(&read);
    Bytes::copy_from_slice(if is_live { &read } else { &read[..read.len() / 2] })
}

/// A body, the rest of its current chunk, and what has been taken from it.
type Reading = (outgoing::Body, Bytes, Arc<Mutex<Vec<u8>>>);

async fn next_piece(reading: Reading) -> Result<Option<(Frame<Bytes>, Reading)>, BoxError> {
    let (mut body, mut chunk, read) = reading;
    while chunk.is_empty() {
        let Some(frame) = body.frame().await else { return Ok(None) };
        chunk = frame?.into_data().unwrap_or_default();
    }
    tokio::task::yield_now().await;
    let piece = chunk.split_to(chunk.len().min(16));
    lock(&read).extend_from_slice(&piece);
    Ok(Some((Frame::data(piece), (body, chunk, read))))
}

/// An overload or a rate limit, as the providers of `dialect` write it.
fn refusal(dialect: Dialect, name: &str, left: Duration) -> Result<Sent, BoxError> {
    let message = format!("retry-gateway injected {name}");
    let either = |outage, limit| if name.starts_with("outage") { outage } else { limit };
    let mut status: StatusCode = either("503", "429").parse()?;
    let mut head = Response::builder().header(header::CONTENT_TYPE, "application/json");
    let body = match dialect {
        Dialect::Anthropic => {
            status = either("529", "429").parse()?;
            let kind = either("overloaded_error", "rate_limit_error");
            json!({"type": "error", "error": {"type": kind, "message": message}})
        }
        Dialect::Gemini | Dialect::Interactions => {
            let kind = either("UNAVAILABLE", "RESOURCE_EXHAUSTED");
            json!({"error": {"code": status.as_u16(), "message": message, "status": kind}})
        }
        Dialect::Converse => {
            let kind = either("ServiceUnavailableException", "ThrottlingException");
            head = head.header("x-amzn-errortype", kind);
            json!({"message": message})
        }
        Dialect::Ollama => json!({"error": message}),
        _ => {
            let kind = either("server_is_overloaded", "rate_limit_exceeded");
            json!({"error": {"message": message, "type": kind, "code": kind}})
        }
    };
    if status == StatusCode::TOO_MANY_REQUESTS {
        head = head.header(header::RETRY_AFTER, left.as_secs().min(59) + 1);
    }
    Ok(head.status(status).body(Either::Left(answer::whole(body.to_string())))?)
}
