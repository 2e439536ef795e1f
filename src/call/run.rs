//! The loop of a model call.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use tokio::time::Instant;
use tracing::Instrument;

use super::{Call, Recovery, end::report, state::OpenAttempt, unread};
use crate::{
    base::history::{AttemptFacts, StopReason},
    hook::{CallEvent, Next},
    model::{
        ModelError, ModelRequest, ModelResponse, Outcome,
        read::{self, Erased, Exchange, Progress, Reader, Received, Running},
    },
    route::{Permit, Setback, is_a_clients_retry},
    wire::ErrorKind,
};

/// How the loop ends.
pub(super) enum Exit {
    /// The answer goes to the caller as it streams. Its attempt stays open, for a vote at its end.
    Live(ModelResponse, Box<Reader>),
    /// The call is over.
    Over(Outcome),
}

/// The result of a vote.
enum Decided {
    RetryAfter(Duration),
    Release,
    Stop,
}

impl Call {
    /// Runs the loop, starting with the attempt that was already `sent`, if any. That is passed by
    /// reference so that this future does not grow by its size.
    pub(super) async fn run(
        &mut self,
        sent: &mut Option<impl Future<Output = Progress>>,
        recovery: &Recovery,
    ) -> Exit {
        let deadline = self.deadline;
        let span = self.span.clone();
        // In a block of its own, so that what it holds is dropped at the deadline.
        let ended = {
            let attempts = pin!(async {
                let mut received = match sent.take() {
                    Some(sent) => self.receive(sent, recovery).await,
                    None => Box::pin(self.attempt(Duration::ZERO, recovery, None)).await?,
                };
                loop {
                    let request = self.state.request.clone();
                    let place = self.route.schedule.current();
                    let wait = match self.vote(&mut received, recovery).await {
                        Decided::RetryAfter(wait) => wait,
                        Decided::Release => return Ok(self.release(received)),
                        Decided::Stop => return Ok(Exit::Over(self.end(received))),
                    };
                    // Nothing may hold a connection or a permit through the wait.
                    let job = self.put_aside(received, request, place);
                    received = Box::pin(self.attempt(wait, recovery, job)).await?;
                }
            });
            deadline.guard(attempts).instrument(span).await
        };
        let error = match ended {
            Ok(Ok(exit)) => return exit,
            Ok(Err(not_ready)) => not_ready,
            Err(late) => self.time_out(late),
        };
        Exit::Over(self.end(Err(error).into()))
    }

    fn release(&mut self, received: Received) -> Exit {
        let Received { outcome: Ok(mut response), running: Running::Answer(reader) } = received
        else {
            return Exit::Over(self.end(received));
        };
        response.0.history.clone_from(self.state.history());
        Exit::Live(response, reader)
    }

    /// Waits, and makes an attempt. It fails if the client does not get ready.
    async fn attempt(
        &mut self,
        wait: Duration,
        recovery: &Recovery,
        job: Option<Box<Reader>>,
    ) -> Result<Received, ModelError> {
        let permit = self.admit(wait).await;
        if let Err(error) = poll_fn(|cx| self.client.poll_ready(cx)).await {
            self.state.finish(Some(StopReason::NotReady));
            return Err(self.resolved.reading.not_ready(error, Some(&self.state.request)));
        }
        let sent = self.send(permit, recovery, job);
        Ok(self.receive(sent, recovery).await)
    }

    /// Sends an attempt at once, and returns the reading of it. A running `job` is rejoined.
    pub(super) fn send(
        &mut self,
        permit: Option<Permit>,
        recovery: &Recovery,
        job: Option<Box<Reader>>,
    ) -> impl Future<Output = Progress> + use<> {
        let (open, sent) = self.send_as(None, &self.state.request.clone(), recovery, job);
        if permit.as_ref().is_some_and(|permit| permit.is_probe) {
            self.span.in_scope(|| tracing::info!("probing a target"));
            self.state.tell(|call, target| CallEvent::Probing { call, target });
        }
        self.open = Some(OpenAttempt { permit, ..open });
        sent
    }

    /// As `send`, with the `client` and `request` that a hedge has of its own.
    pub(super) fn send_as(
        &mut self,
        client: Option<&mut Erased>,
        request: &ModelRequest,
        recovery: &Recovery,
        job: Option<Box<Reader>>,
    ) -> (OpenAttempt, impl Future<Output = Progress> + use<>) {
        let _span = self.span.enter();
        self.state.set_target(|_| request.target_name());
        let facts = Arc::new(AttemptFacts::new(request.profile().model.clone(), request.uri()));
        let ticket = self.state.open(Some(facts.clone()));
        let attempt = ticket.number;
        let mut exchange = Exchange::new(
            request.clone(),
            self.plan.clone(),
            self.resolved.reading.clone(),
            attempt,
        );
        exchange.deadline = self.deadline;
        exchange.stalls = self.route.schedule.stalls();
        exchange.silence_left = self.route.schedule.silence_left();
        exchange.facts = Some((ticket.sent, facts.clone()));
        exchange.first_head = self.first_head.clone();
        exchange.continuing = matches!(recovery, Recovery::Resume(_));
        if let Some(notifier) = self.state.notifier().cloned() {
            exchange.on_output = Some(Arc::new(move || {
                notifier.tell(|call, target| CallEvent::Receiving { call, target, attempt });
            }));
        }
        let request = match &job {
            Some(job) => job.rejoining(request),
            None => recovery.request(request, &self.resolved),
        };
        if let Ok(sent) = &request {
            self.copies.count([&self.state.request, sent]);
        }
        let sent = read::send(client.unwrap_or(&mut self.client), request, exchange, job);
        (OpenAttempt { ticket, facts, permit: None }, sent)
    }

    /// Reads an attempt, or its hedge, up to the point where the policies should see it.
    async fn receive(
        &mut self,
        sent: impl Future<Output = Progress>,
        recovery: &Recovery,
    ) -> Received {
        let progress = match self.may_hedge(recovery) {
            true => Box::pin(self.race(sent)).await,
            false => sent.await,
        };
        let permit = self.open.as_mut().and_then(|open| open.permit.as_mut());
        if let (Progress::Output(..), Some(permit)) = (&progress, permit) {
            permit.note_output();
        }
        let mut received = progress.read_on().await;
        if !received.is_live()
            && let Some(permit) = self.learn_from(&received.outcome)
        {
            received.outcome =
                received.outcome.map(|response| unread::keeping_its_place(response, permit));
        }
        received
    }

    /// Asks every policy, and then the limits.
    async fn vote(&mut self, received: &mut Received, recovery: &Recovery) -> Decided {
        let Some(OpenAttempt { ticket, .. }) = self.open else { return Decided::Stop };
        self.job = received.job().and_then(Reader::job).map(str::to_owned);
        self.route.pinned = self.job.is_some();
        let mut vote = self.state.vote_on(ticket);
        let setback = Setback::of(&received.outcome, &self.state.request, ticket.sent);
        self.note(setback, &received.outcome);
        if setback.is_free && self.is_owed_retries() {
            vote.count_by_halves();
        }
        poll_fn(|cx| self.state.poll_vote(cx, &mut vote, &received.outcome, Some(&self.route)))
            .await;
        if !vote.has_objection() {
            self.fail_if_unjudged(received);
            if received.is_live() {
                return Decided::Release;
            }
        }
        self.open = None;
        self.objection = self.state.objection(&vote).map(Box::new);
        let outcome = &received.outcome;
        let before = self.state.request.clone();
        let obstacle = self.obstacle(received, recovery);
        if obstacle.is_some() {
            // The caller has part of this answer, or must know that it took effect.
            self.home_failure = None;
            self.first_refusal = None;
        }
        let is_too_silent = vote.is_exhausted() && self.route.schedule.silence_left().is_zero();
        let obstacle = obstacle.or(is_too_silent.then_some(StopReason::Silence));
        let Some(Next { wait, step }) =
            self.state.settle(vote, outcome, &report(outcome), obstacle)
        else {
            return Decided::Stop;
        };

        let rebuilt = self.state.request.inherit(&before);
        self.plan.drain(&mut self.state.request);
        let to = self.route.schedule.retry(step, wait, Instant::now());
        self.route.follow_edit(&before, &mut self.state.request, rebuilt);
        self.move_to(to);
        self.copies.count([&self.state.request]);
        Decided::RetryAfter(wait)
    }

    /// Tells the route of an outcome that a policy may object to.
    fn note(&mut self, setback: Setback, outcome: &Outcome) {
        let request = &self.state.request;
        let failure = outcome.as_ref().map_or_else(Some, ModelResponse::error);
        let kind = failure.map(ModelError::kind);
        self.route.note_outage(
            request,
            kind.is_some_and(|kind| kind.is_transient() && kind != ErrorKind::RateLimit),
        );
        self.route.schedule.is_a_clients_retry = kind.is_some() && is_a_clients_retry(request);
        self.route.schedule.note(setback);
    }

    /// What rules out a retry, whatever the policies say.
    fn obstacle(&self, received: &Received, recovery: &Recovery) -> Option<StopReason> {
        match received.job() {
            // Rejoining a job only reads it.
            Some(job) => (!job.can_rejoin()).then_some(StopReason::Delivered),
            None if !recovery.is_possible() => Some(StopReason::Delivered),
            None if self.is_harmless() || self.did_nothing(&received.outcome) => None,
            None => Some(StopReason::MayHaveActed),
        }
    }
}
