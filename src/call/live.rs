//! A call from its release on. The body owns it, and enters its loop again when the answer ends.

use std::{
    future::ready,
    mem,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use tracing::Instrument;

use super::{Call, Recovery};
use crate::{
    base::history::{History, Record, StopReason},
    model::{
        Continuation, Delivery, ModelError, ModelRequest, ModelResponse, NextPiece, Outcome, Piece,
        Pieces, View,
        read::{Form, Progress, Reader},
    },
    wire::{Dialect, ErrorKind, Event, Reply, request::Purpose},
};

/// Sends the first attempt at once if it is admitted, and runs the call up to its release.
pub(super) fn start(mut call: Box<Call>) -> impl Future<Output = Outcome> {
    let refused = check_readable(&call).err();
    let permit = if refused.is_some() { None } else { call.admit_at_once().ok() };
    let mut first = permit.map(|permit| call.send(permit, &Recovery::None, None));
    if first.is_none() {
        // A readied client may hold a permit of a layer below. A fresh clone frees that while the
        // call waits.
        call.client = call.client.clone_box();
    }
    async move {
        if let Some(error) = refused {
            call.state.finish(Some(StopReason::NotRetryable));
            return Err(error);
        }
        match call.run(&mut first, &Recovery::None).await {
            (live, Some(reader)) => Ok(live?.with_body(LiveCall::Reading(call, reader))),
            (outcome, None) => outcome,
        }
    }
}

enum LiveCall {
    Reading(Box<Call>, Box<Reader>),
    /// The loop is running. It returns the next state, and a `Restart` event if the answer starts over.
    Running(BoxFuture<'static, (LiveCall, Option<Event>)>),
    Settled(Box<Call>, Box<dyn Pieces>),
    Moving,
}

/// Asks the policies about a live answer that has ended or failed, and retries if they say so.
async fn go_on(
    mut call: Box<Call>,
    mut reader: Box<Reader>,
    view: View,
) -> (LiveCall, Option<Event>) {
    let number = |call: &Call| {
        let last = call.state.history().records().next_back().map(Record::number);
        call.open.as_ref().map(|open| open.ticket.number).or(last).unwrap_or_default()
    };
    let chosen = call.plan.delivery;
    let unseen = chosen.is_none() && view == View::Reply;
    let ended = number(&call);
    let delivered = if unseen { 0 } else { reader.delivered };
    let id = reader.id().filter(|_| chosen == Some(Delivery::Resume)).map(Box::from);
    let (mut outcome, carry, job) = match reader.break_off() {
        Some(error) => (Err(error), None, Some(reader)),
        None => {
            let (outcome, carry) = reader.conclude_live();
            (outcome, carry, None)
        }
    };
    if let Err(error) = &mut outcome {
        error.0.delivered = delivered;
    }
    let recovery = match (carry, chosen, view) {
        (Some(carry), ..) => {
            call.first_id = call.first_id.take().or(id);
            Recovery::resume(carry, &call.state.request, &outcome, &call.resolved)
        }
        // Bytes have no way to say that they start over.
        (_, Some(Delivery::Restart), View::Events | View::Reply) => Recovery::Restart { unseen },
        _ if unseen => Recovery::Restart { unseen },
        _ => Recovery::Impossible(None),
    };

    let sent = &mut Some(ready(Progress::Ended(outcome, job)));
    let (outcome, reader) = call.run(sent, &recovery).await;
    let response = match outcome.and_then(ModelResponse::into_result) {
        Ok(response) => response,
        Err(error) => {
            let mut error = recovery.explain(error);
            error.0.delivered = delivered;
            return (LiveCall::Settled(call, Box::new(error)), None);
        }
    };
    let next_attempt = number(&call);
    let starts_over =
        next_attempt != ended && !reader.as_ref().is_some_and(|job| job.is_released());
    let restart = (matches!(recovery, Recovery::Restart { .. }) && starts_over).then(|| {
        let mut since = response.history().records().filter(|record| record.number() >= ended);
        let reason = since.find_map(Record::reason).unwrap_or_default().to_owned();
        Event::Restart { next_attempt, reason }
    });
    let Some(mut reader) = reader else {
        return (LiveCall::Settled(call, response.into_pieces()), restart);
    };
    if let Recovery::Resume(carry) = recovery {
        reader.continue_from(carry, call.resolved.values.continuation != Continuation::UserTurn);
    }
    (LiveCall::Reading(call, reader), restart)
}

impl Pieces for LiveCall {
    fn poll_piece(&mut self, cx: &mut Context<'_>, view: View) -> Poll<NextPiece> {
        loop {
            match self {
                Self::Reading(_, reader) => {
                    if let Some(piece) = ready!(reader.poll_next(cx, view)) {
                        return Poll::Ready(Some(Ok(piece)));
                    } else if let Self::Reading(call, reader) = mem::replace(self, Self::Moving) {
                        let span = call.span.clone();
                        *self = Self::Running(go_on(call, reader, view).instrument(span).boxed());
                    }
                }
                Self::Running(running) => {
                    let restart;
                    (*self, restart) = ready!(running.poll_unpin(cx));
                    if let Some(restart) = restart {
                        return Poll::Ready(Some(Ok(Piece::Event(restart))));
                    }
                }
                Self::Settled(_, rest) => return rest.poll_piece(cx, view),
                Self::Moving => return Poll::Ready(None),
            }
        }
    }

    fn is_between_events(&self) -> bool {
        matches!(self, Self::Reading(..) | Self::Running(_))
    }

    fn take_summary(&mut self) -> Option<Reply> {
        let Self::Settled(_, rest) = self else { return None };
        rest.take_summary()
    }

    fn call(&self) -> Option<(&History, &ModelRequest)> {
        let (Self::Reading(call, _) | Self::Settled(call, _)) = self else { return None };
        Some((call.state.history(), &call.state.request))
    }
}

/// Why the call should not be made: its answer could not be read, or could not be judged.
fn check_readable(call: &Call) -> Result<(), ModelError> {
    let Call { state, plan, resolved, route, .. } = call;
    let profile = state.request.profile();
    let is_chat = profile.dialect == Some(Dialect::Chat) && (profile.stream || !route.forwarded);
    let is_unread = profile.dialect.is_none()
        && matches!(profile.purpose, Purpose::Generate | Purpose::Unknown);
    let message = if resolved.reading.form != Form::Http && !is_chat {
        "a service that does not speak HTTP answers as a Chat stream does: make its request with \
         `ModelRequest::chat`"
    } else if is_unread && plan.needs_reply && !route.forwarded {
        "no policy can judge the answer, since the request is in no known dialect: name one with \
         `ModelRequest::with_dialect`"
    } else {
        // Through `for_http()`, requests that are not model calls must still pass.
        let is_checked = plan.needs_reply || !plan.watchers.is_empty();
        let is_skipped = is_unread && is_checked && profile.may_generate;
        if is_skipped && !resolved.setup.warned.swap(true, Relaxed) {
            tracing::warn!(
                "a policy that judges answers cannot run on a request in no known dialect"
            );
        }
        return Ok(());
    };
    Err(ModelError::new(ErrorKind::InvalidRequest, message))
}
