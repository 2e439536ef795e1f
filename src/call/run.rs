//! The loop of a model call. The policies say whether to try again, the route says where, and one
//! exit says what the caller gets.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{Recovery, next::next_attempt};
use crate::{
    base::{
        duration::NEVER,
        history::{AttemptFacts, Record, StopReason},
    },
    config::Resolved,
    hook::{Ticket, Vote},
    model::{
        Candidate, Copies, Deadline, ModelError, ModelRequest, ModelResponse, Outcome, failure_of,
        read::{self, Erased, FirstHead, Progress, Reader, spans},
        request::Plan,
    },
    route::{CallState, Digest, Evidence, Permit, QueueOrder, Route, SILENT, aim},
    wire::{ErrorKind, request::Effect},
};

/// One model call. It outlives the release of a live answer.
pub(super) struct Call {
    /// Its request is the caller's own, with the policies' edits.
    pub(super) state: CallState,
    pub(super) plan: Plan,
    pub(super) route: Route,
    pub(super) resolved: Arc<Resolved>,
    pub(super) client: Erased,
    pub(super) copies: Copies,
    pub(super) deadline: Deadline,
    /// The attempt that has been sent, and has had no vote.
    pub(super) open: Option<OpenAttempt>,
    pub(super) hedge: Option<Box<Hedge>>,
    /// The latest attempt may have taken effect.
    pub(super) may_have_acted: bool,
    /// The id of the background job that is running for it.
    job: Option<String>,
    discarded: Option<Box<Discarded>>,
    /// An answer that only the defaults object to is handed over as it came.
    pub(super) passes_bad_samples: bool,
    /// The id that the caller knows a resumed answer by.
    pub(super) first_id: Option<Box<str>>,
    pub(super) queue_order: QueueOrder,
    /// How long it has waited for admission, over all its attempts and targets.
    pub(super) waited: Duration,
    /// Why it is waiting for admission.
    pub(super) waits_for: Option<&'static str>,
    /// `Health` has made it wait.
    pub(super) was_delayed: bool,
    /// Present under keep-alive, which drops it once it has sent that head.
    pub(super) first_head: Option<Weak<FirstHead>>,
    pub(super) span: Span,
}

pub(super) struct OpenAttempt {
    pub(super) ticket: Ticket,
    pub(super) facts: Arc<AttemptFacts>,
    /// The attempt's permit from `Health`, until its outcome is reported there.
    pub(super) permit: Option<Permit>,
}

/// The second attempt, while both are open.
pub(super) struct Hedge {
    pub(super) attempt: OpenAttempt,
    /// The place of its target in the route, or `None` if both attempts have the same target.
    pub(super) place: Option<usize>,
    pub(super) aimed: ModelRequest,
}

impl OpenAttempt {
    /// Its entry in the history, from its digest, or else from the word for why it was abandoned.
    pub(super) fn ended(&self, end: Result<Digest, &'static str>) -> Record {
        let early_usage = || self.facts.early_usage.get().map(|usage| **usage);
        let usage = end.ok().and_then(|digest| digest.usage).or_else(early_usage);
        let label = |digest: Digest| digest.kind.map_or("ok", ErrorKind::as_str);
        let outcome = end.map_or_else(|abandoned| abandoned, label);
        Record { usage, facts: Some(self.facts.clone()), ..self.ticket.ended(outcome) }
    }
}

/// The failures of earlier attempts that the caller may get, if it has had no output.
#[derive(Default)]
struct Discarded {
    /// The last one at the request's own target. Agents act on it: they shorten their context, or
    /// retry. A fallback's would mislead them.
    at_home: Option<Outcome>,
    /// The refusal that began the repairs at the target in that place, and the request before them.
    first_refusal: Option<(usize, Outcome, ModelRequest)>,
}

impl Discarded {
    /// Takes the `last` outcome at a target. If repairs were tried there and did not help, it
    /// undoes them and returns the refusal of the unrepaired request.
    fn without_repairs(&mut self, last: Outcome, at: usize, request: &mut ModelRequest) -> Outcome {
        let is_refused =
            failure_of(&last).is_some_and(|e| e.0.failure.refusal.is_some() && !e.is_transient());
        let first = self.first_refusal.take().filter(|(place, ..)| is_refused && *place == at);
        let Some((_, refusal, unrepaired)) = first else { return last };
        request.memory_mut().repairs.clone_from(&unrepaired.memory().repairs);
        refusal
    }
}

/// What the caller gets, and the reader of an answer that is still live.
pub(super) type Exit = (Outcome, Option<Box<Reader>>);

impl Call {
    /// `client` must be ready for the first attempt. A request that is `forwarded` came through
    /// `for_http()`. A call is large and changes hands often, hence the box.
    pub(super) fn new(
        resolved: Arc<Resolved>,
        client: Erased,
        mut request: ModelRequest,
        forwarded: bool,
        started: Instant,
    ) -> Box<Self> {
        let span = spans::call(&request);
        if resolved.values.hedge_after != NEVER {
            resolved.setup.hedges.count_call();
        }
        let copies = Copies::of(&request);
        let (plan, route) = span.in_scope(|| prepare(&resolved, &mut request, forwarded));
        let mut state = CallState::begin(resolved.chain.clone(), request, started);
        state.introduce(|request| (request.target_name(), request.extensions().clone()));
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let number = resolved.health.as_ref().map_or(0, |_| CALLS.fetch_add(1, Relaxed));
        Box::new(Self {
            state,
            plan,
            route,
            copies,
            deadline: Deadline::new(started, resolved.values.call_timeout),
            resolved,
            client,
            open: None,
            hedge: None,
            may_have_acted: false,
            job: None,
            discarded: None,
            passes_bad_samples: false,
            first_id: None,
            queue_order: (started, number),
            waited: Duration::ZERO,
            waits_for: None,
            was_delayed: false,
            first_head: None,
            span,
        })
    }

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
                let mut progress = match sent.take() {
                    Some(sent) => self.first_output(sent, recovery).await,
                    None => Box::pin(self.attempt(Duration::ZERO, recovery, None)).await?,
                };
                loop {
                    let (outcome, job) = match progress {
                        Progress::Output(reader, head) => {
                            let span = reader.exchange().span.clone();
                            progress = read::read_answer(head, reader).instrument(span).await;
                            continue;
                        }
                        Progress::Live(mut response, reader) => {
                            // A live answer goes to the caller unjudged. Its attempt stays open,
                            // for a vote at its end.
                            response.0.request = self.state.request.clone();
                            response.0.history.clone_from(self.state.history());
                            return Ok((Ok(response), Some(reader)));
                        }
                        Progress::Ended(outcome, job) => (outcome, job),
                    };
                    let (result, digest, mut vote) = self.digest(outcome, job.as_deref());
                    poll_fn(|cx| self.state.poll_vote(cx, &mut vote, &result)).await;
                    // Nothing may hold a connection or a permit through the wait.
                    let wait = match self.settle(result, &digest, vote, job.as_deref(), recovery) {
                        Ok(wait) => wait,
                        Err(last) => return Ok((self.exit(last, recovery), None)),
                    };
                    progress = Box::pin(self.attempt(wait, recovery, job)).await?;
                }
            });
            deadline.guard(attempts).instrument(span).await
        };
        let (error, stop) = match ended {
            Ok(Ok(exit)) => return exit,
            Ok(Err(not_ready)) => (not_ready, StopReason::NotReady),
            Err(mut late) => {
                late.message
                    .extend(self.waits_for.map(|why| format!(", and was waiting since {why}")));
                (ModelError::raw(late), StopReason::CallTimeout)
            }
        };
        self.abandon_all(error.kind().as_str());
        self.state.finish(Some(stop));
        (self.exit(Err(error), recovery), None)
    }

    /// Tells `Health` and the route how the open attempt ended, and opens the vote on it.
    fn digest(
        &mut self,
        mut outcome: Outcome,
        job: Option<&Reader>,
    ) -> (Result<Candidate, ModelError>, Digest, Vote<ModelRequest>) {
        let open = self.open.as_mut().expect("an attempt is open until its vote");
        let digest = Digest::of(&outcome, &self.route.aimed, open.ticket.sent);
        let mut vote = self.state.vote_on(open.ended(Ok(digest)));
        let permit = open.permit.take();
        let permit = self.learn(permit, digest.evidence, &self.route.aimed);
        if let Some((response, permit)) =
            outcome.as_mut().ok().filter(|r| r.is_unread()).zip(permit)
        {
            // A body in an unknown format outlives its call, and still counts under `max_concurrency`.
            response.pieces().hold_while_open(Box::new(permit));
        }
        self.route.note(digest);
        self.job = job.and_then(Reader::job).map(str::to_owned);
        self.route.pinned = self.job.is_some();
        self.may_have_acted &= !digest.did_nothing;
        self.may_have_acted |= failure_of(&outcome).is_some_and(ModelError::may_have_acted);
        // Once `Health` has delayed a call, it may have moved the attempts into the next outage. So
        // retries of refusals count as half, within `max_wait` of the call's start.
        let is_early = || self.state.started.elapsed() < self.resolved.chain.limits.max_wait;
        vote.tally.retries_count_half = digest.is_free && self.was_delayed && is_early();
        outcome.iter_mut().for_each(|response| response.0.request = self.state.request.clone());
        (outcome.map(Candidate), digest, vote)
    }

    /// Acts on a finished vote. Returns the wait for the next attempt, or else the last outcome.
    fn settle(
        &mut self,
        result: Result<Candidate, ModelError>,
        digest: &Digest,
        mut vote: Vote<ModelRequest>,
        job: Option<&Reader>,
        recovery: &Recovery,
    ) -> Result<Duration, Outcome> {
        self.open = None;
        let failure = result.as_ref().map_or_else(Some, |response| response.error());
        let objection = self.objection(&vote, recovery);
        if failure.is_none() && vote.tally.objection.is_none() {
            let may_be_judged = self.may_be_judged();
            let last =
                result.and_then(|Candidate(response)| fail_if_unread(response, may_be_judged));
            vote.record.outcome =
                last.as_ref().map_or_else(|error| error.kind().as_str(), |_| "ok");
            self.state.record(vote.record);
            self.state.finish(last.is_err().then_some(StopReason::NotRetryable));
            return Err(last);
        }
        let obstacle = self.obstacle(digest, job, recovery);
        let clients_time = self.clients_time_left(recovery);
        let Self { state, route, resolved, .. } = &*self;
        let next = next_attempt(state, route, resolved, &mut vote, failure, obstacle, clients_time);
        let (wait, step) = match next {
            Ok(next) => next,
            Err(stop) => {
                // A refusal is the provider's own word that it did nothing.
                self.may_have_acted &= !digest.was_refused;
                // The user's judge has the last word. An answer that is only empty or malformed is
                // its target's failure, and must not hide that of the request's own target.
                if failure.is_none() && !self.resolved.is_a_default(vote.tally.objector) {
                    self.discarded = None;
                }
                self.state.record(vote.record);
                self.state.finish(Some(stop));
                return Err(judged(result, objection));
            }
        };

        let before = self.state.request.clone();
        if let Err(error) = self.state.retry(vote, &result, wait) {
            self.discarded = None;
            let failure =
                ModelError::new(ErrorKind::InvalidRequest, before.redact(&error.to_string()));
            return Err(Err(failure.caused_by(error)));
        }
        self.state.request.inherit(&before);
        self.state.request.add_to(&mut self.plan);
        let from = self.route.schedule.current();
        let to = self.route.schedule.retry(step, wait, Instant::now());
        self.discard(judged(result, objection), to, &before);
        self.route.follow_edit(&before, &mut self.state);
        if to != from {
            self.route.move_to(to, &mut self.state);
        }
        self.copies.count([&self.state.request, &self.route.aimed]);
        Ok(wait)
    }

    /// Takes the `outcome` at the current target, before the call goes `to` the next. A policy's edit
    /// has made the request of what it was `before`.
    fn discard(&mut self, mut outcome: Outcome, to: usize, before: &ModelRequest) {
        outcome.iter_mut().for_each(ModelResponse::hang_up);
        let here = self.route.schedule.current();
        let discarded = self.discarded.get_or_insert_default();
        discarded.first_refusal.take_if(|(place, ..)| *place != here);
        if aim::was_repaired(before, &self.state.request) {
            discarded.first_refusal.get_or_insert((here, outcome, before.clone()));
            return;
        } else if to != here {
            outcome = discarded.without_repairs(outcome, here, &mut self.state.request);
        }
        if self.route.schedule.is_at_home() && self.state.request.has_fallbacks {
            discarded.at_home = Some(outcome);
        }
    }

    /// What rules out another attempt, wherever it would go and whatever the policies say.
    fn obstacle(
        &self,
        digest: &Digest,
        job: Option<&Reader>,
        recovery: &Recovery,
    ) -> Option<StopReason> {
        match job {
            // Rejoining a job only reads it.
            Some(job) if !job.can_rejoin() => Some(StopReason::Delivered),
            None if matches!(recovery, Recovery::Impossible(_)) => Some(StopReason::Delivered),
            None if self.may_have_acted => Some(StopReason::MayHaveActed),
            _ => self.is_out_of_tokens(digest).then_some(StopReason::Vetoed),
        }
    }

    /// Whether the call has reached `stop_after_tokens`, with its `last` attempt.
    pub(super) fn is_out_of_tokens(&self, last: &Digest) -> bool {
        let spent = || self.state.history().usage() + last.usage.unwrap_or_default();
        self.plan.max_tokens.is_some_and(|limit| spent().total_tokens() >= limit)
    }

    /// How much longer the response may be kept back from a client that states its timeout. A tenth of
    /// that is left for the last attempt. A client that has had a head is not waiting for one.
    pub(super) fn clients_time_left(&self, recovery: &Recovery) -> Duration {
        let is_offered =
            |head: &Weak<FirstHead>| head.upgrade().is_none_or(|head| head.get().is_some());
        let has_a_head =
            recovery.follows_output() || self.first_head.as_ref().is_some_and(is_offered);
        let timeout = self.state.request.clients_timeout().filter(|_| !has_a_head);
        timeout.map_or(NEVER, |timeout| {
            (timeout / 10 * 9).saturating_sub(self.state.started.elapsed())
        })
    }

    /// Whether sending `request` twice has no effect beyond a second bill.
    pub(super) fn is_harmless(&self, request: &ModelRequest) -> bool {
        let is_known = match request.profile().effect {
            Effect::None => true,
            Effect::Unknown => !self.route.forwarded,
            Effect::Tools | Effect::Stores | Effect::Creates => false,
        };
        let repeat_if = self.resolved.setup.repeat_if.as_ref();
        is_known || repeat_if.is_some_and(|allows| allows(self.state.request.head()))
    }

    fn may_be_judged(&self) -> bool {
        self.plan.needs_reply || self.resolved.chain.has_closures
    }

    /// Why the caller may not have an answer, if a policy says so.
    fn objection(&self, vote: &Vote<ModelRequest>, recovery: &Recovery) -> Option<String> {
        let passes = self.passes_bad_samples
            && self.resolved.is_a_default(vote.tally.objector)
            && !self.may_be_judged()
            && !recovery.follows_output();
        vote.record.reason().filter(|_| !passes).map(str::to_owned)
    }

    /// The one place that says what the caller gets. The call has finished, in its `last` outcome.
    fn exit(&mut self, last: Outcome, recovery: &Recovery) -> Outcome {
        let schedule = &self.route.schedule;
        let kind = failure_of(&last).map(ModelError::kind);
        // Without fallbacks, the call would have run out of time as well.
        let is_late = kind == Some(ErrorKind::CallTimeout) && !schedule.is_done_with_home();
        let discarded = self.discarded.take();
        let mut outcome = match (self.state.history().stop, self.job.take()) {
            (None, _) => last,
            (Some(stop), Some(job)) => lose_job(last, job, stop),
            _ if self.may_have_acted => with_failure(last, ModelError::after_acting),
            _ if recovery.follows_output() || is_late => last,
            // The failure at the request's own target, even if the last one was at a fallback.
            _ => {
                let mut earlier = discarded.unwrap_or_default();
                let last =
                    earlier.without_repairs(last, schedule.current(), &mut self.state.request);
                earlier.at_home.filter(|_| !schedule.is_at_home()).unwrap_or(last)
            }
        };

        let history = self.state.history();
        if let Ok(response) = &mut outcome {
            response.0.history.clone_from(history);
            if let Some(first_id) = &self.first_id {
                self.resolved.setup.stored.note_resumed(response, &self.route.aimed, first_id);
            }
        }
        spans::end_call(&self.span, history, failure_of(&outcome).map(ModelError::kind));
        with_failure(outcome, |mut error| {
            error.0.history.clone_from(history);
            error
        })
    }

    /// Records the attempts that are open, which no policy will vote on.
    fn abandon_all(&mut self, outcome: &'static str) {
        if let Some(open) = self.open.take() {
            self.state.record(open.ended(Err(outcome)));
            // A call that is dropped after a minute without output counts as a stall.
            let silence = open.ticket.sent.elapsed();
            if silence >= SILENT && open.facts.first_output.get().is_none() {
                self.learn(open.permit, Evidence::Stalled(silence), &self.route.aimed);
            }
        }
        if let Some(hedge) = self.hedge.take() {
            self.state.record(hedge.attempt.ended(Err(outcome)));
        }
    }
}

/// Observers and `Health` hear of a dropped call with the attempts that it had open.
impl Drop for Call {
    fn drop(&mut self) {
        if self.state.notifier().is_some() || self.resolved.health.is_some() {
            self.abandon_all("dropped");
        }
    }
}

/// Lets the policies prepare `request`, and takes from it what they ask of the call.
fn prepare(resolved: &Resolved, request: &mut ModelRequest, forwarded: bool) -> (Plan, Route) {
    request.begin_call();
    let mut plan = Plan { delivery: resolved.setup.config.delivery, ..Plan::default() };
    request.add_to(&mut plan);
    let unprepared = request.clone();
    // One by one, since a policy may replace the request, and with it what the others asked for.
    for entry in &resolved.chain.entries {
        entry.policy.prepare(request);
        request.add_to(&mut plan);
    }
    request.inherit(&unprepared);
    request.plan = unprepared.plan;
    if let Some(followed) = resolved.setup.stored.follow(request) {
        *request = followed;
    }
    let mut fallbacks = std::mem::take(&mut plan.fallbacks);
    fallbacks.extend(resolved.setup.fallbacks.iter().cloned());
    (plan, Route::new(resolved.schedule(), request, fallbacks, forwarded))
}

// The parts that a call's exit makes the caller's outcome from.

/// The outcome after its vote. An answer with an `objection` can never again be read as a success.
fn judged(result: Result<Candidate, ModelError>, objection: Option<String>) -> Outcome {
    result.map(|Candidate(response)| match objection {
        Some(why) if response.error().is_none() => response.into_rejected(&why),
        _ => response,
    })
}

/// Changes the error, or the failure that the response reports.
fn with_failure(outcome: Outcome, change: impl Fn(ModelError) -> ModelError) -> Outcome {
    let mut response = outcome.map_err(&change)?;
    response.0.error = response.0.error.take().map(change);
    Ok(response)
}

/// The error for a call that can no longer read its background job.
fn lose_job(last: Outcome, job: String, stop: StopReason) -> Outcome {
    last.and_then(ModelResponse::into_result).map_err(|mut error| {
        // `Delivered` means that a watcher refused the job's output, and its error says more.
        if stop != StopReason::Delivered && error.kind() != ErrorKind::CallTimeout {
            let message =
                format!("the job was not rejoined ({}: {})", error.kind(), error.message());
            error = error.cannot_resume(message);
        }
        error.0.job = Some(job);
        error.after_acting()
    })
}

/// Fails an answer that is not in its dialect, if a judge or a closure may have passed it unseen.
fn fail_if_unread(response: ModelResponse, may_be_judged: bool) -> Outcome {
    if may_be_judged && response.is_unread() && response.request().dialect().is_some() {
        let message = "the answer is compressed or not in its dialect, so no policy could judge it";
        let mut error = ModelError::new(ErrorKind::UnknownFormat, message);
        error.0.status = Some(response.status());
        return Err(error);
    }
    Ok(response)
}
