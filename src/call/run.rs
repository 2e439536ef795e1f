use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;
use tracing::{Instrument, Span, field::Empty};

use super::Recovery;
use crate::{
    base::{
        duration::NEVER,
        history::{StopReason, Trail},
        text,
    },
    config::Resolved,
    hook::{CallEvent, Report, RetryState, Ticket},
    model::{
        Deadline, ModelError, ModelRequest, ModelResponse, Outcome,
        read::{self, Erased, Exchange, Progress, Reader, Received, naming},
    },
    route::{self, Permit, Route, Target},
    stall::Stalled,
    wire::ErrorKind,
};

/// One model call, and its loop. It outlives the release of a live answer.
pub(super) struct Call {
    pub(super) state: RetryState<ModelRequest, ModelResponse, ModelError>,
    pub(super) resolved: Arc<Resolved>,
    /// The attempt that is open.
    pub(super) ticket: Option<Ticket>,
    pub(super) permit: Option<Permit>,
    pub(super) hedge: Option<Box<Hedge>>,
    pub(super) client: Erased,
    deadline: Deadline,
    /// Its place in any queue: when it began, and a number of its own.
    pub(super) turn: (Instant, u64),
    /// Why it is waiting for admission.
    pub(super) waits_for: Option<&'static str>,
    /// How many attempts at this target have stalled.
    pub(super) stalls: u8,
    /// The id of a background job that is running.
    job: Option<String>,
    pub(super) span: Span,
}

/// The second attempt, while both are open.
pub(super) struct Hedge {
    pub(super) ticket: Ticket,
    pub(super) permit: Option<Permit>,
    /// `None` for the target of the first.
    pub(super) target: Option<Arc<Target>>,
    pub(super) request: ModelRequest,
}

impl Call {
    /// `client` must be ready for the first attempt.
    pub(super) fn new(
        resolved: Arc<Resolved>,
        client: Erased,
        mut request: ModelRequest,
        started: Instant,
    ) -> Self {
        let span = tracing::info_span!(
            target: "tower_retry_hook",
            "model_call",
            gen_ai.operation.name = naming::operation(&request),
            gen_ai.provider.name = naming::provider(&request),
            gen_ai.request.model = request.model().map(text::printable),
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            http.request.resend_count = Empty,
            "error.type" = Empty,
        );
        request.claim();
        if resolved.hedge_after != NEVER {
            resolved.setup.hedges.count_call();
        }
        request.routed = resolved.hedge_after != NEVER || resolved.health.is_some();
        let unprepared = request.clone();
        let mut state =
            span.in_scope(|| RetryState::begin(resolved.chain.clone(), request, started));
        state.request.reclaim(&unprepared);
        if let Some(offered) = Route::take_offers(&mut state.request) {
            state.with_shared(|_, route| *route = offered);
        }
        state.introduce(route::name_of);
        let deadline = resolved.deadline(started);
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let number = resolved.health.as_ref().map_or(0, |_| CALLS.fetch_add(1, Relaxed));
        Self {
            state,
            resolved,
            ticket: None,
            permit: None,
            hedge: None,
            turn: (started, number),
            waits_for: None,
            client,
            deadline,
            stalls: 0,
            job: None,
            span,
        }
    }

    /// Goes to an outcome that stands, or to a live answer, from the open attempt if one was `sent`.
    pub(super) async fn run(
        &mut self,
        sent: Option<impl Future<Output = Progress>>,
        recovery: &Recovery,
    ) -> Received {
        let (deadline, span) = (self.deadline, self.span.clone());
        // In a block of its own, so that what it holds is dropped at the deadline.
        let ended = {
            let attempts = pin!(async {
                let mut received = match sent {
                    Some(sent) => self.receive(sent, recovery).await,
                    None => Box::pin(self.attempt(Duration::ZERO, recovery, None)).await?,
                };
                while let Some(wait) = self.vote(&mut received, recovery).await {
                    // Nothing may hold a connection or a permit through the wait.
                    let mut job = received.reader.take().filter(|reader| reader.job().is_some());
                    job.iter_mut().for_each(|job| job.hang_up());
                    drop(received);
                    received = Box::pin(self.attempt(wait, recovery, job)).await?;
                }
                Ok(received)
            });
            deadline.guard(attempts).instrument(span).await
        };
        let ended = ended.map(|ended| ended.unwrap_or_else(|not_ready| Err(not_ready).into()));
        let mut received = ended.unwrap_or_else(|mut late| {
            if let Some(reason) = self.waits_for {
                late.message += &format!(", and was waiting since {reason}");
            }
            let outcome = Err(ModelError::raw(late));
            self.permit = None;
            for ticket in self.ticket.take().into_iter().chain(self.hedge.take().map(|h| h.ticket))
            {
                self.state.abandon(ticket, &report(&outcome));
            }
            self.state.finish(Some(StopReason::CallTimeout));
            outcome.into()
        });
        self.write_history(&mut received.outcome);
        if let Some(job) = self.job.take().filter(|_| self.ticket.is_none()) {
            return lose(job, received).into();
        }
        received
    }

    /// Waits, and makes an attempt. It fails if the client does not get ready.
    async fn attempt(
        &mut self,
        wait: Duration,
        recovery: &Recovery,
        job: Option<Box<Reader>>,
    ) -> Result<Received, ModelError> {
        self.admit(wait).await;
        if let Err(error) = poll_fn(|cx| self.client.poll_ready(cx)).await {
            self.permit = None;
            self.state.finish(Some(StopReason::NotReady));
            return Err(self.resolved.reading.not_ready(error, Some(&self.state.request)));
        }
        let sent = self.send(recovery, job);
        Ok(self.receive(sent, recovery).await)
    }

    /// Sends an attempt at once, and returns the reading of it. A running `job` is rejoined.
    pub(super) fn send(
        &mut self,
        recovery: &Recovery,
        job: Option<Box<Reader>>,
    ) -> impl Future<Output = Progress> + use<> {
        let (ticket, sent) = self.send_as(None, &self.state.request.clone(), recovery, job);
        self.ticket = Some(ticket);
        if self.permit.as_ref().is_some_and(|permit| permit.is_probe) {
            self.span.in_scope(|| tracing::info!("probing a target"));
            self.state.tell(|call, target| CallEvent::Probing { call, target });
        }
        sent
    }

    /// A hedge brings a `client` and a `request` of its own.
    pub(super) fn send_as(
        &mut self,
        client: Option<&mut Erased>,
        request: &ModelRequest,
        recovery: &Recovery,
        job: Option<Box<Reader>>,
    ) -> (Ticket, impl Future<Output = Progress> + use<>) {
        let _span = self.span.enter();
        self.state.set_target(|_| route::name_of(request));
        let trail = Arc::new(Trail::new(request.profile().model.clone(), request.uri()));
        let ticket @ Ticket { number: attempt, .. } = self.state.open(Some(trail.clone()));
        let mut exchange = Exchange::new(request.clone(), self.resolved.reading.clone(), attempt);
        (exchange.deadline, exchange.stalls) = (self.deadline, self.stalls);
        exchange.trail = Some((ticket.sent, trail));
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
        (ticket, read::send(client.unwrap_or(&mut self.client), request, exchange, job))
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
        if let (Progress::Output(..), Some(permit)) = (&progress, &mut self.permit) {
            permit.note_output();
        }
        let received = progress.read_on().await;
        if !received.is_live() {
            self.learn_from(&received.outcome);
        }
        received
    }

    /// Asks every policy, and then the limits. Returns the wait, if there is to be another attempt.
    async fn vote(&mut self, received: &mut Received, recovery: &Recovery) -> Option<Duration> {
        self.job = received.reader.as_ref().and_then(|reader| reader.job()).map(str::to_owned);
        if self.state.request.profile().background {
            self.state.with_shared(|_, route: &mut Route| route.pinned = self.job.is_some());
        }
        let mut vote = self.state.vote_on(self.ticket?);
        poll_fn(|cx| self.state.poll_vote(cx, &mut vote, &received.outcome)).await;
        if !vote.has_objection() {
            self.leave_no_check_undone(received);
            if received.is_live() {
                // The attempt stays open, and is voted on again at its end.
                return None;
            }
        }
        (self.ticket, self.permit) = (None, None);
        let (outcome, before) = (&received.outcome, self.state.request.clone());
        let job = received.reader.as_ref().filter(|_| self.job.is_some());
        let may_retry = job.map_or(recovery.is_possible(), |job| job.can_rejoin());
        let wait = self.state.settle(vote, outcome, &report(outcome), may_retry)?;

        if self.state.request.reclaim(&before) {
            self.state.with_shared(|request, route: &mut Route| route.adopt(request));
        }
        if !route::same_target(&before, &self.state.request) {
            self.stalls = 0;
        } else if outcome.as_ref().is_err_and(|error| error.downcast_ref::<Stalled>().is_some()) {
            self.stalls = self.stalls.saturating_add(1);
        }
        Some(wait)
    }

    /// A policy that looked for a reply and found none has passed without judging.
    fn leave_no_check_undone(&self, received: &mut Received) {
        let Ok(response) = &received.outcome else { return };
        let (needs, profile) = (response.request().needs(), response.request().profile());
        let judged = needs.reply || response.0.reply_wanted.load(Relaxed);
        if let Some(reader) = received.reader.as_mut().filter(|_| judged && response.is_live()) {
            reader.keep_reply();
        } else if let Some(error) = response.unjudged().filter(|_| judged) {
            received.outcome = Err(error);
        } else if response.is_unread()
            && (judged || !needs.watchers.is_empty())
            && profile.may_generate
        {
            self.warn_once(
                "the response is in no known dialect (see `ModelRequest::with_dialect`)",
            );
        } else if judged && response.is_live() && response.0.reply.is_none() {
            self.warn_once(
                "it first asked for the reply when the stream had ended (see `retry_if_reply`)",
            );
        }
    }

    fn warn_once(&self, why: &str) {
        if !self.resolved.setup.warned.swap(true, Relaxed) {
            tracing::warn!("a policy that judges answers cannot run, since {why}");
        }
    }

    fn write_history(&self, outcome: &mut Outcome) {
        let history = self.state.history();
        let error = match outcome {
            Ok(response) => {
                response.0.history.clone_from(history);
                response.0.error.as_mut()
            }
            Err(error) => Some(error),
        };
        let kind = error.map(|error| {
            error.0.history.clone_from(history);
            error.kind()
        });
        if self.ticket.is_some() {
            return;
        }
        let kind = kind.or(history.stop_reason().map(|_| ErrorKind::Rejected));
        let (resends, usage) = (history.attempts().saturating_sub(1), history.usage());
        self.span
            .record("http.request.resend_count", (resends > 0).then_some(naming::count(resends)));
        self.span.record("error.type", kind.map(ErrorKind::as_str));
        if usage.total_tokens() > 0 {
            self.span.record("gen_ai.usage.input_tokens", naming::count(usage.input));
            self.span.record("gen_ai.usage.output_tokens", naming::count(usage.output));
        }
    }
}

/// The end of a call that has lost touch with its job.
fn lose(job: String, received: Received) -> Outcome {
    let was_refused = received.reader.as_ref().is_some_and(|reader| !reader.can_rejoin());
    let mut error = match received.into_outcome().and_then(ModelResponse::into_result) {
        Ok(response) => return Ok(response),
        Err(error)
            if was_refused
                || matches!(error.kind(), ErrorKind::CallTimeout | ErrorKind::Rejected) =>
        {
            error
        }
        Err(error) => {
            let message =
                format!("the job was not rejoined ({}: {})", error.kind(), error.message());
            error.cannot_resume(message)
        }
    };
    error.0.job = Some(job);
    Err(error)
}

pub(super) fn report(outcome: &Outcome) -> Report {
    let (kind, usage) = match outcome {
        Ok(response) => (response.error().map(ModelError::kind), response.0.usage),
        Err(error) => (Some(error.kind()), error.0.usage),
    };
    let stop = kind.map(|kind| match kind {
        ErrorKind::CallTimeout => StopReason::CallTimeout,
        _ => StopReason::NotRetryable,
    });
    Report { outcome: kind.map_or("ok", ErrorKind::as_str), stop, usage }
}
