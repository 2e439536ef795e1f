//! Responses that are held back until their first chunk.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Buf;
use futures::{Stream, StreamExt};
use http::Response;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::{StallBody, StallStream, Stalled};
use crate::base::BoxError;

pin_project! {
    /// A [`StallBody`] whose first chunk has arrived.
    pub struct HeldBody<B: Body> {
        first: Option<Option<Frame<B::Data>>>,
        rest: Pin<Box<StallBody<B>>>,
    }
}

pin_project! {
    /// A [`StallStream`] whose first item has arrived. It too yields its items in `Ok`.
    pub struct HeldStream<S: Stream> {
        first: Option<Option<S::Item>>,
        rest: Pin<Box<StallStream<S>>>,
    }
}

impl<B: Body<Error: Into<BoxError>>> HeldBody<B> {
    pub(super) fn hold(response: Response<StallBody<B>>) -> Response<Self> {
        response.map(|body| Self { first: None, rest: Box::pin(body) })
    }

    pub(super) fn poll_first(
        held: &mut Response<Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), BoxError>> {
        let first = ready!(held.body_mut().rest.as_mut().poll_frame(cx)).transpose()?;
        held.body_mut().first = Some(first);
        Poll::Ready(Ok(()))
    }
}

impl<S: Stream> HeldStream<S> {
    pub(super) fn hold(stream: StallStream<S>) -> Self {
        Self { first: None, rest: Box::pin(stream) }
    }

    pub(super) fn poll_first<E: From<Stalled>>(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), E>> {
        self.first = Some(ready!(self.rest.poll_next_unpin(cx)).transpose()?);
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_first_ok<T, F, E>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), E>>
    where
        S: Stream<Item = Result<T, F>>,
        E: From<Stalled> + From<F>,
    {
        ready!(self.poll_first::<E>(cx))?;
        self.first = Some(self.first.take().flatten().transpose()?.map(Ok));
        Poll::Ready(Ok(()))
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for HeldBody<B> {
    type Data = B::Data;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, BoxError>>> {
        let this = self.project();
        match this.first.take() {
            Some(first) => Poll::Ready(first.map(Ok)),
            None => this.rest.as_mut().poll_frame(cx),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let first = self.first.iter().flatten().find_map(Frame::data_ref).map_or(0, Buf::remaining);
        let exact = self.rest.size_hint().exact().and_then(|rest| rest.checked_add(first as u64));
        exact.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl<S: Stream> Stream for HeldStream<S> {
    type Item = Result<S::Item, Stalled>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.project();
        match this.first.take() {
            Some(first) => Poll::Ready(first.map(Ok)),
            None => this.rest.poll_next_unpin(cx),
        }
    }
}

type PollFirst<Held, E> = fn(&mut Held, &mut Context<'_>) -> Poll<Result<(), E>>;

pin_project! {
    /// The response future of a [`StallTimeout`](super::StallTimeout) that holds its responses.
    #[derive(Debug)]
    pub struct HeldFuture<F, Head, Held, E> {
        #[pin]
        head: F,
        held: Option<Held>,
        hold: fn(Head) -> Held,
        poll_first: PollFirst<Held, E>,
    }
}

impl<F, Head, Held, E> HeldFuture<F, Head, Held, E> {
    pub(super) fn new(head: F, hold: fn(Head) -> Held, poll_first: PollFirst<Held, E>) -> Self {
        Self { head, held: None, hold, poll_first }
    }
}

impl<F: Future<Output = Result<Head, E>>, Head, Held, E> Future for HeldFuture<F, Head, Held, E> {
    type Output = Result<Held, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut held = match this.held.take() {
            Some(held) => held,
            None => (this.hold)(ready!(this.head.poll(cx))?),
        };
        if (this.poll_first)(&mut held, cx)?.is_ready() {
            return Poll::Ready(Ok(held));
        }
        *this.held = Some(held);
        Poll::Pending
    }
}

debug_as!(HeldBody<B: Body>);

debug_as!(HeldStream<S: Stream>);
