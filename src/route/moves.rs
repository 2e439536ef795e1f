//! A call's targets, and which of them its request may go to.

use std::{mem, sync::Arc};

use super::{
    Digest, Schedule,
    aim::{self, aim},
};
use crate::{
    base::hash,
    hook::{Count, RetryState},
    model::{Candidate, ModelError, ModelRequest, Target, request::secrets},
    wire::{EditError, ErrorKind, model_in_url, request::Purpose, stored},
};

/// A model call's request, and the policies' votes and counts.
pub(crate) type CallState = RetryState<ModelRequest, Candidate, ModelError>;

/// A call's targets. The [`Schedule`] says when to move, and this alone whether the call may. The
/// schedule, `Health` and the hedge only propose a target, by its place.
///
/// Each `request` here is the caller's own, with the policies' edits.
pub(crate) struct Route {
    pub(crate) schedule: Schedule,
    /// The request as it goes to the current target.
    pub(crate) aimed: ModelRequest,
    /// The request's own address, and then the fallbacks in order. Empty if there are none.
    entries: Vec<Entry>,
    /// Only the current target can answer, since a job is running there.
    pub(crate) pinned: bool,
    /// The request came through `for_http()`, so it may be any of a client's traffic and not a
    /// model call.
    pub(crate) forwarded: bool,
}

#[derive(Default)]
struct Entry {
    /// `None` for the request's own address.
    target: Option<Arc<Target>>,
    /// What the policies had spent here when the call left.
    counts: Vec<Count>,
    /// Hashes of its endpoint and its account, if its last failure was an outage.
    outage: Option<[u64; 2]>,
}

impl Route {
    /// Starts at the target that `request` remembers, with the `fallbacks` that serve its model.
    pub(crate) fn new(
        schedule: Schedule,
        request: &mut ModelRequest,
        mut fallbacks: Vec<Arc<Target>>,
        forwarded: bool,
    ) -> Self {
        fallbacks.retain(|target| target.serves(request.model()));
        let start = aim::chosen(request).cloned();
        aim::choose(request, start.as_ref());
        let place = start.map_or(0, |start| {
            1 + fallbacks.iter().position(|target| target.is_like(&start)).unwrap_or_else(|| {
                fallbacks.push(start);
                fallbacks.len() - 1
            })
        });
        request.has_fallbacks = !fallbacks.is_empty();
        let own = request.has_fallbacks.then(Entry::default);
        let others = fallbacks.into_iter().map(|to| Entry { target: Some(to), ..Entry::default() });
        let entries = own.into_iter().chain(others).collect();
        let mut route =
            Self { schedule, aimed: request.clone(), entries, pinned: false, forwarded };
        route.schedule.start_at(place);
        if route.aim_again(request).is_err() {
            route.schedule.start_at(0);
            route.arrive(0, request);
        }
        route
    }

    /// Takes note of how the attempt at the current target ended.
    pub(crate) fn note(&mut self, digest: Digest) {
        if let Some(entry) = self.entries.get_mut(self.schedule.current()) {
            // No other key at a failing endpoint would do better. A rate limit is about one key.
            let is_outage = |kind: ErrorKind| kind.is_transient() && kind != ErrorKind::RateLimit;
            entry.outage = digest.kind.is_some_and(is_outage).then(|| address_of(&self.aimed));
        }
        self.schedule.note(digest);
    }

    pub(crate) fn places(&self) -> std::ops::Range<usize> {
        0..self.entries.len()
    }

    /// The request as it would be sent to another target, if the call may go there.
    pub(crate) fn aimed_at(&self, to: usize, request: &ModelRequest) -> Option<ModelRequest> {
        // A request moves only where it is known to mean the same, so uploads, batches and jobs stay.
        let may_move = match request.profile().purpose {
            Purpose::Generate | Purpose::Compute => !self.pinned,
            Purpose::Unknown => !self.pinned && !self.forwarded,
            Purpose::Manage => false,
        };
        let entry = self.entries.get(to).filter(|_| may_move && to != self.schedule.current())?;
        let mut moved = request.clone();
        aim::choose(&mut moved, entry.target.as_ref());
        let skip = |error: &EditError| tracing::warn!(%error, target = moved.target_name(), "skipping a fallback");
        let aimed = aim(&moved).inspect_err(skip).ok()?;
        let [endpoint, account] = address_of(&aimed);
        let mut outages = self.entries.iter().filter_map(|entry| entry.outage);
        let is_down = !self.schedule.has_been_at(to)
            && outages.any(|down| down[0] == endpoint && down[1] != account);
        // Files and stored answers are only where the call is now.
        let keeps_what_it_names = || {
            only_the_model_differs(&self.aimed, &aimed)
                || !stored::is_bound_to_its_account(request.head(), request.body())
        };
        (!is_down && keeps_what_it_names()).then_some(aimed)
    }

    /// The reason for a move, for the history.
    pub(crate) fn describe(&self, to: usize, request: &ModelRequest, why: &str) -> String {
        let mut moved = request.clone();
        aim::choose(&mut moved, self.entries[to].target.as_ref());
        let verb = if self.schedule.has_failed_at(to) { "going" } else { "falling" };
        format!("{verb} back to {}: {why}", moved.target_name())
    }

    /// The open targets that the call may move to, each with the request as it would be sent there.
    pub(crate) fn others(&self, request: &ModelRequest) -> Vec<(usize, ModelRequest)> {
        let open = self.places().filter(|to| self.schedule.is_open(*to));
        open.filter_map(|to| Some((to, self.aimed_at(to, request)?))).collect()
    }

    /// Moves the call. The policies' counts stay with the target that it leaves.
    pub(crate) fn move_to(&mut self, to: usize, state: &mut CallState) {
        self.entries[self.schedule.current()].counts = mem::take(state.counts_mut());
        *state.counts_mut() = mem::take(&mut self.entries[to].counts);
        self.arrive(to, &mut state.request);
    }

    fn arrive(&mut self, to: usize, request: &mut ModelRequest) {
        self.schedule.arrive(to);
        aim::choose(request, self.entries[to].target.as_ref());
        // The request's own address always fits, and any other was checked by `aimed_at`.
        let _ = self.aim_again(request);
        tracing::debug!(target = request.target_name(), "moving");
    }

    /// Follows a policy's edit. If that gave the request another URL or model, it goes there.
    pub(crate) fn follow_edit(&mut self, before: &ModelRequest, state: &mut CallState) {
        let request = &mut state.request;
        if secrets::origin(before.uri()) != secrets::origin(request.uri()) {
            request.memory_mut().has_left_its_origin = true;
        }
        let is_readdressed = request.memory().target.is_some() && aim::chosen(request).is_none();
        if is_readdressed || self.aim_again(request).is_err() {
            self.move_to(0, state);
        }
        if before.endpoint() != state.request.endpoint() {
            self.schedule.forget_stalls();
        }
    }

    fn aim_again(&mut self, request: &ModelRequest) -> Result<(), EditError> {
        // The last attempt's copy of the body is freed before the next one is made.
        self.aimed = request.clone();
        self.aimed = aim(request)?;
        Ok(())
    }
}

pub(super) fn only_the_model_differs(one: &ModelRequest, other: &ModelRequest) -> bool {
    // A path can name a project or a tenant.
    secrets::origin(one.uri()) == secrets::origin(other.uri())
        && model_in_url::without_model(one.uri()) == model_in_url::without_model(other.uri())
        && one.account() == other.account()
}

fn address_of(request: &ModelRequest) -> [u64; 2] {
    [hash(request.endpoint()), hash(request.account())]
}
