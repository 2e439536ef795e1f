//! All that a model call knows.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;
use tracing::{Span, field::Empty};

use crate::{
    base::{duration::NEVER, history::AttemptFacts, text},
    config::Resolved,
    hook::{Objection, RetryState, Ticket},
    model::{
        Copies, Deadline, ModelError, ModelRequest, ModelResponse, Outcome,
        read::{Erased, FirstHead, naming},
        request::Plan,
    },
    route::{Permit, QueueOrder, Route},
};

/// One model call. It outlives the release of a live answer.
pub(super) struct Call {
    pub(super) state: RetryState<ModelRequest, ModelResponse, ModelError>,
    pub(super) entry: Entry,
    pub(super) plan: Plan,
    pub(super) route: Route,
    pub(super) copies: Copies,
    pub(super) resolved: Arc<Resolved>,
    pub(super) client: Erased,
    pub(super) deadline: Deadline,
    /// The attempt that has been sent, and has had no last vote.
    pub(super) open: Option<OpenAttempt>,
    pub(super) hedge: Option<Box<Hedge>>,
    /// The id of the background job that is running for it.
    pub(super) job: Option<String>,
    /// Why a policy objected to the latest outcome.
    pub(super) objection: Option<Box<Objection>>,
    /// The failure at the request's own target, which the caller gets if no fallback answers.
    pub(super) home_failure: Option<Box<HomeFailure>>,
    /// The refusal that began the repairs at the current target, and the request before them.
    pub(super) first_refusal: Option<Box<(Outcome, ModelRequest)>>,
    /// The id that the caller knows a resumed answer by.
    pub(super) first_id: Option<Box<str>>,
    pub(super) queue_order: QueueOrder,
    /// How long it has waited for admission, over all its attempts and targets.
    pub(super) waited: Duration,
    /// Why it is waiting for admission.
    pub(super) waits_for: Option<&'static str>,
    /// `Health` has made it wait.
    pub(super) was_delayed: bool,
    pub(super) first_head: Weak<FirstHead>,
    pub(super) span: Span,
}

/// How a request came to the loop.
#[derive(Clone, Copy)]
pub(super) enum Entry {
    /// The caller gave it to this layer.
    Chosen,
    /// It came through `for_http()`, which gets all of a client's traffic.
    Forwarded { pass_bad_samples: bool },
}

pub(super) struct OpenAttempt {
    pub(super) ticket: Ticket,
    pub(super) facts: Arc<AttemptFacts>,
    /// The attempt's permit from `Health`, until its outcome is reported there.
    pub(super) permit: Option<Permit>,
}

/// The last failure at the request's own target. Agents act on it: they shorten their context, or
/// retry. A fallback's would mislead them.
pub(super) struct HomeFailure {
    pub(super) outcome: Outcome,
    pub(super) objection: Option<Box<Objection>>,
}

/// The second attempt, while both are open.
pub(super) struct Hedge {
    pub(super) attempt: OpenAttempt,
    /// The place of its target in the route, or `None` if both attempts have the same target.
    pub(super) target: Option<usize>,
    pub(super) request: ModelRequest,
}

impl Call {
    /// `client` must be ready for the first attempt. A call is large and changes hands often, hence
    /// the box.
    pub(super) fn new(
        resolved: Arc<Resolved>,
        client: Erased,
        mut request: ModelRequest,
        entry: Entry,
        started: Instant,
    ) -> Box<Self> {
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
        if resolved.values.hedge_after != NEVER {
            resolved.setup.hedges.count_call();
        }
        let copies = Copies::of(&request);
        let (plan, route) = span.in_scope(|| prepare(&resolved, &mut request, entry));
        let mut state = RetryState::begin(resolved.chain.clone(), request, started);
        state.introduce(ModelRequest::target_name);
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let number = resolved.health.as_ref().map_or(0, |_| CALLS.fetch_add(1, Relaxed));
        Box::new(Self {
            state,
            entry,
            plan,
            route,
            copies,
            deadline: resolved.deadline(started),
            resolved,
            client,
            open: None,
            hedge: None,
            job: None,
            objection: None,
            home_failure: None,
            first_refusal: None,
            first_id: None,
            queue_order: (started, number),
            waited: Duration::ZERO,
            waits_for: None,
            was_delayed: false,
            first_head: Weak::new(),
            span,
        })
    }

    /// Proposes a target to the route.
    pub(super) fn move_to(&mut self, target: usize) {
        let (request, counts) = self.state.request_and_counts();
        self.route.move_to(target, request, counts);
    }
}

/// Lets the policies prepare `request`, and takes from it what they ask of the call.
fn prepare(resolved: &Resolved, request: &mut ModelRequest, entry: Entry) -> (Plan, Route) {
    request.begin_call();
    let unprepared = request.clone();
    let mut plan = Plan { delivery: resolved.setup.config.delivery, ..Plan::default() };
    let mut route = Route::new(resolved.schedule(), matches!(entry, Entry::Forwarded { .. }));
    plan.drain(request);
    resolved.chain.prepare(request, |place, request| {
        if request.has_asks() {
            route.add(plan.drain(request), place);
        }
    });
    plan.drain(request);
    request.inherit(&unprepared);
    request.choices = unprepared.choices;
    if let Some(followed) = resolved.setup.stored.follow(request) {
        *request = followed;
    }
    route.start(request);
    (plan, route)
}
