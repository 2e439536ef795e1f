//! Passes a WebSocket through, unread and with no retries.

use std::{io, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::select};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, split},
    time::timeout,
};
use tower::BoxError;
use tower_retry_hook::{ErrorKind, client::HttpClient};

use super::answer::{self, Answer};

const HANDSHAKE: Duration = Duration::from_secs(60);
/// For the other side to answer a close.
const HALF_CLOSED: Duration = Duration::from_secs(2);
const LARGEST_REFUSAL: usize = 64 << 10;

pub fn is_asked_for(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Codex goes on over HTTP after a 426, and its calls can then be retried. A client that names
/// itself as another would fail. One that gives no name is told of HTTP too, and how to go without it.
pub fn can_do_without(head: &Parts) -> bool {
    let says_codex =
        |name| head.headers.get(name).is_some_and(|value| value.as_bytes().starts_with(b"codex"));
    let is_another = head.headers.contains_key(header::USER_AGENT) && !says_codex("user-agent");
    head.uri.path().ends_with("/responses") && (says_codex("originator") || !is_another)
}

pub fn add_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// The provider's answer to the handshake. If that is a 101, its extensions have the connection.
pub async fn open(client: &HttpClient, mut head: Parts) -> Answer {
    add_upgrade(&mut head.headers);
    head.extensions.clear();
    let handshake = async {
        let response = client.send_streaming(Request::from_parts(head, Full::<Bytes>::default()));
        let (head, body) = response.await?.into_parts();
        let body = Limited::new(body, LARGEST_REFUSAL).collect().await?.to_bytes();
        Ok::<_, BoxError>(Response::from_parts(head, Either::Left(answer::whole(body))))
    };
    let answer = timeout(HANDSHAKE, handshake).await.unwrap_or_else(|late| Err(late.into()));
    answer.unwrap_or_else(|error| {
        let message = format!("the WebSocket could not be opened: {error}");
        answer::error(StatusCode::BAD_GATEWAY, ErrorKind::Network, &message)
    })
}

/// Copies bytes both ways until one side has closed, and a little longer. The `client` has sent `early` already.
pub async fn relay(
    client: impl AsyncRead + AsyncWrite + Send,
    early: &[u8],
    provider: OnUpgrade,
) -> Result<(), BoxError> {
    let mut provider = TokioIo::new(provider.await?);
    provider.write_all(early).await?;
    let ((from_client, to_client), (from_provider, to_provider)) = (split(client), split(provider));
    let both =
        select(pass(from_client, to_provider).boxed(), pass(from_provider, to_client).boxed());
    let (first, other) = both.await.factor_first();
    first?;
    Ok(timeout(HALF_CLOSED, other).await??)
}

async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    copy(&mut from, &mut to).await?;
    to.shutdown().await
}
