use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::future::BoxFuture;
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower::Service;

use super::{Chain, Decision, Record, RetryState, Ticket, Vote, ledger::LazyBox, pause, tell};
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
        chain.prepare(&mut request);
        let mut state = RetryState::begin(chain, request, Instant::now());
        let mut step = LazyBox::empty();
        if state.chain.observers.is_some() {
            state.introduce(|_| Default::default());
            step.get_mut_or_init(|| Step::Sent(state.open(false)));
        }
        let sent = Some(ready.call(state.request.clone()));
        Self { sent, step, service: ready.clone(), state }
    }

    #[inline(never)]
    fn poll_steps(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<<Self as Future>::Output> {
        let mut this = self.project();
        let first = Ticket { number: 1, sent: this.state.started };
        let step = this.step.get_mut_or_init(|| Step::Sent(first));
        loop {
            *step = match step {
                Step::Sent(ticket) => {
                    let sent = this.sent.as_mut().as_pin_mut().expect("polled after completion");
                    let result = ready!(sent.poll(cx));
                    this.sent.set(None);
                    if result.is_ok() {
                        tell!(this.state.notifier(), Receiving { attempt: ticket.number });
                    }
                    Step::Voting(this.state.vote_on(ticket.ended(label(&result))), result)
                }
                Step::Voting(vote, result) => {
                    ready!(this.state.poll_vote(cx, vote, result));
                    let Step::Voting(vote, result) = mem::replace(step, Step::Sent(first)) else {
                        unreachable!("matched above")
                    };
                    let allowed = |wait| this.state.allow(wait, false).map(|()| wait);
                    let wait = match vote.tally.retry().and_then(allowed) {
                        Ok(wait) => wait,
                        Err(stop) => {
                            let is_accepted = result.is_ok() && vote.tally.objection.is_none();
                            this.state.record(vote.record);
                            this.state.finish((!is_accepted).then_some(stop));
                            return Poll::Ready(exit(this.state, result));
                        }
                    };
                    if this.state.retry(vote, &result, wait).is_err() {
                        return Poll::Ready(exit(this.state, result));
                    }
                    this.state.announce_retry(wait);
                    // A rejected response may hold a connection, and is dropped before the wait.
                    Step::Waiting(Box::pin(pause(wait)))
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
                    let ticket = this.state.open(false);
                    this.sent.set(Some(this.service.call(this.state.request.clone())));
                    Step::Sent(ticket)
                }
            };
        }
    }
}

/// The vote on a first attempt, from the `policy` that was the first not to pass.
#[cold]
fn first_vote<Req, Res, E>(
    state: &RetryState<Req, Res, E>,
    result: &Result<Res, E>,
    policy: usize,
    decision: Decision<Req>,
) -> Vote<Req> {
    let record = Ticket { number: 1, sent: state.started }.ended(label(result));
    Vote { asked: policy, uncounted: Some(decision), ..state.vote_on(record) }
}

fn label<Res, E>(result: &Result<Res, E>) -> &'static str {
    if result.is_ok() { "ok" } else { "error" }
}

/// What the caller gets, once the call has finished.
fn exit<Req, Res, E>(state: &RetryState<Req, Res, E>, last: Result<Res, E>) -> Result<Res, E> {
    let objection = state.history().records().next_back().and_then(Record::reason);
    match state.chain.fail_with.as_ref().zip(objection) {
        Some((fail_with, reason)) => Err(fail_with(last?, reason)),
        None => last,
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
            this.step.get_mut_or_init(|| {
                Step::Voting(first_vote(this.state, &result, policy, decision), result)
            });
        }
        self.poll_steps(cx)
    }
}

debug_as!(ResponseFuture<S: Service<Req>, Req>);
