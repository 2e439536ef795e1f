//! Sends one attempt to a provider.

use std::{
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use http::{Request, Response, header};
use http_body::Frame;
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Incoming;
use tokio::{sync::Notify, time::timeout};
use tower::{BoxError, Service};
use tower_retry_hook::{Config, ErrorKind, ModelError, client::HttpClient};

use super::{
    answer::Boxed,
    incoming::{Packed, Upload},
    lock,
};

/// A provider's body, or one that `--inject` has made.
pub type Body = Either<Boxed, Incoming>;
pub type Sent = Response<Body>;

/// How long a provider may neither take more of a large upload nor answer it.
const UPLOAD_STALL: Duration = Duration::from_secs(600);

/// A body that is too large to keep for a retry. It travels in the extensions of a request with an
/// empty body, and is sent once.
#[derive(Clone)]
struct Streamed(Arc<Mutex<Option<LargeBody>>>);

struct LargeBody {
    start: Vec<Bytes>,
    rest: Upload,
}

pub fn attach_large_body(extensions: &mut http::Extensions, start: Vec<Bytes>, rest: Upload) {
    extensions.insert(Streamed(Arc::new(Mutex::new(Some(LargeBody { start, rest })))));
    // The usual timeout would include the time of the upload, so `send_large` has its own.
    extensions.insert(Config::new().max_attempts(1).plain_response_timeout(Duration::ZERO));
}

pub fn send(
    client: &mut HttpClient,
    request: Request<Bytes>,
) -> impl Future<Output = Result<Sent, BoxError>> + use<> {
    let (mut head, mut body) = request.into_parts();
    if let Some(large) = head.extensions.remove().and_then(|Streamed(body)| lock(&body).take()) {
        return send_large(client.clone(), head, large).boxed().left_future();
    }
    // Unless it was edited or moved, the provider gets what the client sent.
    if let Some(Packed { encoding, packed, unpacked, authority }) = head.extensions.remove()
        && authority.as_ref() == head.uri.authority()
        && unpacked == body
    {
        head.headers.insert(header::CONTENT_ENCODING, encoding);
        head.headers.insert(header::CONTENT_LENGTH, packed.len().into());
        body = packed;
    }
    let sent = client.call(Request::from_parts(head, Full::new(body)));
    sent.map_ok(|response| response.map(Either::Right)).err_into().right_future()
}

async fn send_large(
    client: HttpClient,
    mut head: http::request::Parts,
    LargeBody { start, rest }: LargeBody,
) -> Result<Sent, BoxError> {
    if let Some(length) = rest.length() {
        head.headers.insert(header::CONTENT_LENGTH, length.into());
    }
    let taken = Arc::new(Notify::new());
    let next = async |mut rest: Upload| Ok(rest.next().await?.map(|chunk| (chunk, rest)));
    let chunks = stream::iter(start).map(Ok::<_, ModelError>).chain(stream::try_unfold(rest, next));
    let takes = taken.clone();
    let frames = chunks.inspect(move |_| takes.notify_one()).map_ok(Frame::data);
    let mut response =
        pin!(client.send_streaming(Request::from_parts(head, StreamBody::new(frames.boxed()))));
    loop {
        tokio::select! {
            response = &mut response => return Ok(response?.map(Either::Right)),
            taken = timeout(UPLOAD_STALL, taken.notified()) => {
                taken.map_err(|_| ModelError::new(ErrorKind::Stall, "the provider stopped taking an upload"))?;
            }
        }
    }
}
