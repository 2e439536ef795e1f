use std::{
    future::ready,
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use http_body::{Body, Frame};
use sync_wrapper::SyncWrapper;
use tokio::{task::yield_now, time::sleep};

use super::{
    Turn,
    encode::{self, Encoded},
    turn::Fault,
};
use crate::wire::Dialect;

/// The body of a [`Provider`](super::Provider)'s response.
pub struct ScriptedBody(SyncWrapper<BoxStream<'static, io::Result<Bytes>>>);

impl ScriptedBody {
    pub(super) fn new(turn: &Turn, encoded: Encoded, dialect: Dialect, is_a_stream: bool) -> Self {
        let Encoded { preamble, pieces, rest, .. } = encoded;
        let chunk = async |(wait, bytes): (Duration, Bytes)| {
            if !wait.is_zero() {
                sleep(wait).await;
            }
            Ok(bytes)
        };
        let pace = turn.pace;
        let sent = pieces.into_iter().take(turn.fault.map_or(usize::MAX, |(after, _)| after));
        let start =
            [(Duration::ZERO, preamble)].into_iter().chain(sent.map(move |piece| (pace, piece)));
        let end = match turn.fault.map(|(_, fault)| fault) {
            None => stream::iter([Ok(rest.into())]).boxed(),
            Some(Fault::End) => stream::empty().boxed(),
            // Yielding first lets a server flush what came before.
            Some(Fault::Cut) => {
                stream::once(yield_now()).map(|()| Err(io::ErrorKind::UnexpectedEof.into())).boxed()
            }
            Some(Fault::Stall) => stream::pending().boxed(),
            Some(Fault::Overload) => {
                stream::iter([Ok(encode::overload(dialect, is_a_stream))]).boxed()
            }
            Some(Fault::KeepAlives) => {
                stream::repeat((Duration::from_secs(1), encode::keep_alive(dialect)))
                    .then(chunk)
                    .boxed()
            }
        };
        let chunks = stream::iter(start).then(chunk).chain(end);
        Self(SyncWrapper::new(chunks.try_filter(|bytes| ready(!bytes.is_empty())).boxed()))
    }
}

impl Body for ScriptedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.get_mut().poll_next_unpin(cx).map_ok(Frame::data)
    }
}

debug_as!(ScriptedBody);
