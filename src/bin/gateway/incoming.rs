//! Reads a request's body from its client.

use std::{io::Read, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, header, request::Parts};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};
use tower_retry_hook::{ErrorKind, ModelError, ModelRequest};

/// Bytes a second that a client must keep up, once its timeout's worth of grace is spent.
const SLOWEST_UPLOAD: f64 = 4096.0;

/// A body that fails if it stops, or trickles.
pub struct Upload {
    body: Incoming,
    grace: Duration,
    /// How long it may yet keep us waiting.
    left: Duration,
}

impl Upload {
    pub fn new(body: Incoming, grace: Duration) -> Self {
        Self { body, grace, left: grace }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, ModelError> {
        let due = Instant::now() + self.left;
        let Ok(Ok(frame)) = timeout_at(due, self.body.frame()).await.map(Option::transpose) else {
            let message = "the request's body broke off or took too long";
            return Err(ModelError::new(ErrorKind::InvalidRequest, message));
        };
        let chunk = frame.map(|frame| frame.into_data().unwrap_or_default());
        let earned =
            Duration::from_secs_f64(chunk.as_ref().map_or(0, Bytes::len) as f64 / SLOWEST_UPLOAD);
        self.left = (due - Instant::now() + earned).min(self.grace);
        Ok(chunk)
    }

    pub async fn read(&mut self, limit: usize) -> Result<Bytes, ModelError> {
        let mut bytes = Vec::with_capacity(self.body.size_hint().lower().min(1 << 20) as usize);
        while let Some(chunk) = self.next().await? {
            if chunk.len() > limit - bytes.len() {
                return Err(too_large(limit));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }
}

fn too_large(limit: usize) -> ModelError {
    let message = format!("the request's body is over {limit} bytes (see `max_request_bytes`)");
    ModelError::new(ErrorKind::RequestTooLarge, message)
}

/// Whether a request asks a model for an answer, going by its head alone.
pub fn is_model_call(head: &Parts) -> bool {
    let least = http::Request::from_parts(head.clone(), r#"{"model":"any","messages":[]}"#);
    ModelRequest::from(least).dialect().is_some()
}

/// A model call as its client compressed it. It rides in the request's extensions.
#[derive(Clone)]
pub struct Packed {
    pub encoding: HeaderValue,
    pub packed: Bytes,
    pub unpacked: Bytes,
    /// Only this server is known to take the encoding.
    pub authority: Option<http::uri::Authority>,
}

/// The body as the library can read it. One that cannot be unpacked is the provider's to judge.
pub async fn unpack(head: &mut Parts, body: Bytes, limit: usize) -> Result<Bytes, ModelError> {
    let encoding = head.headers.get(header::CONTENT_ENCODING).filter(|_| is_model_call(head));
    let Some(encoding) = encoding.cloned() else { return Ok(body) };
    let (name, packed) = (encoding.as_bytes().to_ascii_lowercase(), body.clone());
    let unpacking = tokio::task::spawn_blocking(move || {
        let decoder: Box<dyn Read> = match &name[..] {
            b"gzip" | b"x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(&packed[..])),
            b"zstd" => Box::new(zstd::Decoder::with_buffer(&packed[..]).ok()?),
            _ => return None,
        };
        let mut bytes = Vec::new();
        decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes).ok()?;
        Some(Bytes::from(bytes))
    });
    let Ok(Some(unpacked)) = unpacking.await else { return Ok(body) };
    if unpacked.len() > limit {
        return Err(too_large(limit));
    }
    head.headers.remove(header::CONTENT_ENCODING);
    let authority = head.uri.authority().cloned();
    head.extensions.insert(Packed {
        encoding,
        packed: body,
        unpacked: unpacked.clone(),
        authority,
    });
    Ok(unpacked)
}
