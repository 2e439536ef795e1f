//! Reads a request's body from its client.

use std::{io::Read, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Uri, header, request::Parts};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout, timeout_at};
use tower_retry_hook::{Dialect, ErrorKind, ModelError, ModelRequest};

use super::budget::{Share, no_room};

/// The slowest upload that is allowed, in bytes a second, after a grace of one client timeout.
const SLOWEST_UPLOAD: f64 = 4096.0;

/// A body that fails if it stops, or trickles.
pub struct Upload {
    /// `None` once it has ended.
    body: Option<Incoming>,
    grace: Duration,
    /// How much longer we will wait for it.
    left: Duration,
}

impl Upload {
    pub fn new(body: Incoming, grace: Duration) -> Self {
        Self { body: Some(body), grace, left: grace }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, ModelError> {
        let Some(body) = &mut self.body else { return Ok(None) };
        let due = Instant::now() + self.left;
        let Ok(Ok(frame)) = timeout_at(due, body.frame()).await.map(Option::transpose) else {
            let message = "the request's body broke off or took too long";
            return Err(ModelError::new(ErrorKind::InvalidRequest, message));
        };
        let chunk = frame.map(|frame| frame.into_data().unwrap_or_default());
        self.body.take_if(|_| chunk.is_none());
        let earned =
            Duration::from_secs_f64(chunk.as_ref().map_or(0, Bytes::len) as f64 / SLOWEST_UPLOAD);
        self.left = (due - Instant::now() + earned).min(self.grace);
        Ok(chunk)
    }

    pub fn length(&self) -> Option<u64> {
        self.body.as_ref()?.size_hint().exact()
    }

    /// Reads the body, unless it turns out to be over `limit`.
    pub async fn read(&mut self, limit: usize, share: &Share) -> Result<Kept, ModelError> {
        let mut bytes = Vec::new();
        let length = self.length().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        if length > Some(limit) {
            return Ok(Kept::Start(Vec::new()));
        }
        share.announce(length.unwrap_or_default());
        while let Some(chunk) = self.next().await? {
            if bytes.len() + chunk.len() > limit {
                return Ok(Kept::Start(vec![bytes.into(), chunk]));
            }
            share.append(&mut bytes, &chunk, length)?;
        }
        Ok(Kept::Whole(bytes.into()))
    }
}

/// Reads the rest and throws it away, since many clients read no answer until they have sent all.
impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|body| !body.is_end_stream()) {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(timeout(self.grace, discard));
        }
    }
}

pub enum Kept {
    Whole(Bytes),
    /// What had been read when it proved too large.
    Start(Vec<Bytes>),
}

pub fn too_large(limit: usize) -> ModelError {
    let message = format!("the request's body is over {limit} bytes (see `max_request_bytes`)");
    ModelError::new(ErrorKind::RequestTooLarge, message)
}

/// Whether a request asks a model for an answer, going by its head alone.
pub fn is_model_call(head: &Parts) -> bool {
    head.method == Method::POST && dialect_at(&head.uri).is_some()
}

pub fn dialect_at(url: &Uri) -> Option<Dialect> {
    let least = Request::post(url).body(r#"{"model":"any","messages":[]}"#);
    ModelRequest::from(least.ok()?).dialect()
}

/// The compressed body as the client sent it, kept in the request's extensions.
#[derive(Clone)]
pub struct Packed {
    pub encoding: HeaderValue,
    pub packed: Bytes,
    pub unpacked: Bytes,
    /// Only this server is known to take the encoding.
    pub authority: Option<http::uri::Authority>,
}

/// Decompresses the body, so that the library can read it. A body that fails to decompress is
/// forwarded as it is.
pub async fn unpack(
    head: &mut Parts,
    body: Bytes,
    limit: usize,
    share: Arc<Share>,
) -> Result<Bytes, ModelError> {
    let encoding = head.headers.get(header::CONTENT_ENCODING).filter(|_| is_model_call(head));
    let Some(encoding) = encoding.cloned() else { return Ok(body) };
    let name = encoding.as_bytes().to_ascii_lowercase();
    let packed = body.clone();
    let unpacking = tokio::task::spawn_blocking(move || decode(&name, &packed, limit, &share));
    let unpacked = unpacking.await.map_err(|_| no_room())?;
    let Some(unpacked) = unpacked.transpose()? else { return Ok(body) };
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

fn decode(
    encoding: &[u8],
    packed: &[u8],
    limit: usize,
    share: &Share,
) -> Option<Result<Bytes, ModelError>> {
    let mut decoder: Box<dyn Read> = match encoding {
        b"gzip" | b"x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        b"zstd" => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
        _ => return None,
    };
    let mut bytes = Vec::new();
    let mut chunk = vec![0; 32 << 10];
    while let length @ 1.. = decoder.read(&mut chunk).ok()? {
        if bytes.len() + length > limit {
            return Some(Err(too_large(limit)));
        } else if let Err(error) = share.append(&mut bytes, &chunk[..length], None) {
            return Some(Err(error));
        }
    }
    Some(Ok(bytes.into()))
}
