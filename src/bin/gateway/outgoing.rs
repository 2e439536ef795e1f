//! Sends one attempt to a provider.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use bytes::Bytes;
use http::{Request, header};
use http_body_util::Full;

use super::incoming::Packed;

/// Rides in a call's request, and counts how often that is sent.
#[derive(Clone, Default)]
pub struct Sent(pub Arc<AtomicU32>);

pub fn prepare(request: Request<Bytes>) -> Request<Full<Bytes>> {
    let (mut head, mut body) = request.into_parts();
    head.extensions.get().map(|Sent(count)| count.fetch_add(1, Relaxed));
    // Unless it was edited or moved, the provider gets what the client sent.
    if let Some(Packed { encoding, packed, unpacked, authority }) = head.extensions.remove()
        && authority.as_ref() == head.uri.authority()
        && unpacked == body
    {
        head.headers.insert(header::CONTENT_ENCODING, encoding);
        head.headers.insert(header::CONTENT_LENGTH, packed.len().into());
        body = packed;
    }
    Request::from_parts(head, Full::new(body))
}
