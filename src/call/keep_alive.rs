//! Hands over a stream's head before its answer, so that the client's own clock does not run out.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::{Response, header};
use tokio::time::{Instant, sleep_until};

use super::{Call, live};
use crate::{
    base::{
        duration::{NEVER, SECOND, after},
        history::History,
    },
    model::{
        Additions, Allowed, ModelBody, ModelError, ModelRequest, ModelResponse, NextPiece, Outcome,
        Pieces, View, read::FirstHead,
    },
    wire::{ErrorKind, OwnEvents},
};

pub(super) enum Released {
    InTime(Outcome),
    /// The call goes on in this response's body.
    HeadOnly(Response<ModelBody>),
}

/// The `configured` interval, or half of a timeout that the client states if that is shorter.
pub(super) fn interval(request: &ModelRequest, configured: Duration) -> Duration {
    if !request.profile().stream || configured == NEVER {
        return NEVER;
    }
    request
        .clients_timeout()
        .map_or(configured, |timeout| configured.min((timeout / 2).max(SECOND / 10)))
}

/// Runs a call up to its release, or until `keep_alive` has passed and some attempt has had a head.
pub(super) async fn run(mut call: Box<Call>, started: Instant, allowed: Allowed) -> Released {
    let first_head = Arc::new(FirstHead::new());
    call.first_head = Some(Arc::downgrade(&first_head));
    let mut running = live::start(call).boxed();
    let mut due = pin!(sleep_until(after(started, allowed.keep_alive)));
    let first = poll_fn(|cx| {
        if let Poll::Ready(outcome) = running.poll_unpin(cx) {
            return Poll::Ready(Ok(outcome));
        }
        ready!(due.as_mut().poll(cx));
        // The head is set only while the call is being polled, so no wake-up is needed for it.
        first_head.get().cloned().map_or(Poll::Pending, |head| Poll::Ready(Err(head)))
    });
    let (mut head, request) = match first.await {
        Ok(outcome) => return Released::InTime(outcome),
        Err(early) => early,
    };
    let writer = || request.own_events(&head.headers).expect("only a stream's head is offered");
    let additions = Additions::new(writer(), request.clone(), allowed).with_filler_due();
    let body = ModelBody::new(Box::new(BehindHead::Waiting(running, writer())), Some(additions));
    head.headers.remove(header::CONTENT_LENGTH);
    head.extensions.insert(History::default());
    head.extensions.insert(request);
    Released::HeadOnly(Response::from_parts(head, body))
}

enum BehindHead {
    /// The call is still running. The writer adds filler in the format that the head announced.
    Waiting(BoxFuture<'static, Outcome>, OwnEvents),
    Answering(Box<dyn Pieces>),
}

impl Pieces for BehindHead {
    fn poll_piece(&mut self, cx: &mut Context<'_>, view: View) -> Poll<NextPiece> {
        loop {
            match self {
                Self::Waiting(running, announced) => {
                    let answer =
                        ready!(running.poll_unpin(cx)).and_then(|r| as_announced(r, announced));
                    *self = Self::Answering(answer.unwrap_or_else(|error| Box::new(error)));
                }
                Self::Answering(answer) => return answer.poll_piece(cx, view),
            }
        }
    }

    fn is_between_events(&self) -> bool {
        match self {
            Self::Waiting(..) => true,
            Self::Answering(answer) => answer.is_between_events(),
        }
    }
}

/// The body of `response`, if it fits the head that the caller already has.
fn as_announced(
    response: ModelResponse,
    announced: &OwnEvents,
) -> Result<Box<dyn Pieces>, ModelError> {
    let response = response.into_result()?;
    let headers = response.headers();
    let is_encoded = headers.get(header::CONTENT_ENCODING).is_some_and(|how| how != "identity");
    let own = response.request().own_events(headers);
    if is_encoded || !own.is_some_and(|own| own.has_the_layout_of(announced)) {
        let message = "a retry was answered in another form than the stream that had begun";
        return Err(ModelError::new(ErrorKind::CannotResume, message));
    }
    Ok(response.into_pieces())
}
