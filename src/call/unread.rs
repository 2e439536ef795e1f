//! A body in an unknown format outlives its call, and still counts under `max_concurrency`.

use std::task::{Context, Poll, ready};

use crate::{
    model::{ModelResponse, NextPiece, Pieces, View},
    route::Permit,
};

/// Gives `permit` to the body of `response`, if that is unread and still arriving.
pub(super) fn keeping_its_place(response: ModelResponse, permit: Permit) -> ModelResponse {
    if !response.is_unread() {
        return response;
    }
    response.map_body(|body| match body.exact_size() {
        Some(_) => body,
        None => Box::new(Arriving { body, permit: Some(permit) }),
    })
}

struct Arriving {
    body: Box<dyn Pieces>,
    permit: Option<Permit>,
}

impl Pieces for Arriving {
    fn poll_piece(&mut self, cx: &mut Context<'_>, view: View) -> Poll<NextPiece> {
        let next = ready!(self.body.poll_piece(cx, view));
        self.permit.take_if(|_| !matches!(next, Some(Ok(_))));
        Poll::Ready(next)
    }

    fn hang_up(&mut self) {
        self.body.hang_up();
        self.permit = None;
    }
}
