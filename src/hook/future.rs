use std::{
    fmt, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::future::BoxFuture;
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower::Service;

use super::{
    CallEvent, Chain, Next, OutcomeFacts, RetryState, Ticket, Vote, lazy_box::LazyBox, pause,
};
use crate::base::history::StopReason;

pin_project! {
    /// The response future of [`RetryHook`](super::RetryHook).
    ///
    /// It is the whole call: nothing is spawned, so dropping it stops all further attempts.
    pub struct ResponseFuture<S, Req>
    where
        S: Service<Req>,
    {
        #[pin]
        sent: Option<S::Future>,
        // Empty while a first attempt that nobody observes is in flight.
        step: LazyBox<Step<Req, S::Response, S::Error>>,
        service: S,
        state: RetryState<Req, S::Response, S::Error>,
    }
}

#[expect(clippy::large_enum_variant, reason = "the whole enum is boxed")]
enum Step<Req, Res, E> {
    Sent(Ticket),
    Voting(Vote<Req>, Result<Res, E>),
    Waiting(BoxFuture<'static, ()>),
    Readying,
}

impl<S: Service<Req>, Req: Clone> ResponseFuture<S, Req> {
    /// Sends the first attempt through `ready`, and keeps a clone of it for the later ones.
    #[inline]
    pub(super) fn start(
        chain: Arc<Chain<Req, S::Response, S::Error>>,
        ready: &mut S,
        mut request: Req,
    ) -> Self
    where
        S: Clone,
    {
        chain.prepare(&mut request, |_, _| {});
        let mut state = RetryState::begin(chain, request, Instant::now());
        let mut step = LazyBox::empty();
        if state.chain.observers.is_some() {
            state.introduce(|_| String::new());
            step.get_mut_or_init(|| Step::Sent(state.open(None)));
        }
        let sent = Some(ready.call(state.request.clone()));
        Self { sent, step, service: ready.clone(), state }
    }

    #[inline(never)]
    fn poll_steps(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<<Self as Future>::Output> {
        let mut this = self.project();
        let step = this.step.get_mut_or_init(|| Step::Sent(this.state.first_ticket()));
        loop {
            *step = match step {
                Step::Sent(ticket) => {
                    let sent = this.sent.as_mut().as_pin_mut().expect("polled after completion");
                    let result = ready!(sent.poll(cx));
                    this.sent.set(None);
                    if result.is_ok() {
                        let attempt = ticket.number;
                        this.state.tell(|call, target| CallEvent::Receiving {
                            call,
                            target,
                            attempt,
                        });
                    }
                    Step::Voting(this.state.vote_on(*ticket), result)
                }
                Step::Voting(vote, result) => {
                    ready!(this.state.poll_vote(cx, vote, result, None));
                    let done = Step::Sent(this.state.first_ticket());
                    let Step::Voting(vote, result) = mem::replace(step, done) else {
                        unreachable!("matched above")
                    };
                    let stop = result.is_err().then_some(StopReason::NotRetryable);
                    let report =
                        OutcomeFacts { outcome: stop.map_or("ok", |_| "error"), stop, usage: None };
                    // A rejected response may hold a connection, and is dropped before the wait.
                    match this.state.settle(vote, &result, &report, None) {
                        Some(Next { wait, .. }) => {
                            this.state.announce_retry(wait);
                            Step::Waiting(Box::pin(pause(wait)))
                        }
                        None => return Poll::Ready(last_outcome(this.state, result)),
                    }
                }
                Step::Waiting(pause) => {
                    ready!(pause.as_mut().poll(cx));
                    Step::Readying
                }
                Step::Readying => {
                    if let Err(error) = ready!(this.service.poll_ready(cx)) {
                        this.state.finish(Some(StopReason::NotReady));
                        return Poll::Ready(Err(error));
                    }
                    let ticket = this.state.open(None);
                    this.sent.set(Some(this.service.call(this.state.request.clone())));
                    Step::Sent(ticket)
                }
            };
        }
    }
}

/// The outcome for the caller, once the call is over.
fn last_outcome<Req, Res, E>(
    state: &RetryState<Req, Res, E>,
    result: Result<Res, E>,
) -> Result<Res, E> {
    let response = result?;
    match state.chain.fail_with.as_ref().zip(state.history().objection()) {
        Some((fail_with, reason)) => Err(fail_with(response, reason)),
        None => Ok(response),
    }
}

impl<S: Service<Req>, Req: Clone> Future for ResponseFuture<S, Req> {
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.as_mut().project();
        // Without observers, a first attempt allocates nothing unless a policy votes other than
        // `Pass`.
        if this.step.get().is_none()
            && let Some(sent) = this.sent.as_mut().as_pin_mut()
        {
            let result = ready!(sent.poll(cx));
            this.sent.set(None);
            let Some((policy, decision)) = this.state.first_vote(&result) else {
                return Poll::Ready(result);
            };
            let mut vote = Vote::new(this.state.first_ticket(), policy);
            vote.uncounted = Some(decision);
            this.step.get_mut_or_init(|| Step::Voting(vote, result));
        }
        self.poll_steps(cx)
    }
}

impl<S: Service<Req>, Req> fmt::Debug for ResponseFuture<S, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
