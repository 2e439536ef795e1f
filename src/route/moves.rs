//! A call's targets, and which of them its request may go to.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    aim::{HeaderEdit, aim},
    rules,
    schedule::{Schedule, Step, Wanted},
};
use crate::{
    base::count::Count,
    model::{
        ModelRequest, Target,
        request::address::{Address, Moved},
    },
    wire::EditError,
};

/// A call's targets, and its request's address at each. The [`Schedule`] says when to move, and this
/// alone whether the call may. Policies, health and the hedge only propose a target, by its place.
pub(crate) struct Route {
    pub(crate) schedule: Schedule,
    /// The original target, and then the fallbacks in order. Empty if there are none.
    targets: Vec<Entry>,
    /// The policies from this place in the chain on count their retries for each target.
    first_counted: usize,
    /// A copy of the request's, which an edit that builds another request would lose.
    moved: Option<Arc<Moved>>,
    header_edits: Vec<HeaderEdit>,
    /// Only the current target can answer, since a job is running there.
    pub(crate) pinned: bool,
    /// The request came through `for_http()`, so it may be any of a client's traffic and not a
    /// model call.
    pub(crate) forwarded: bool,
}

struct Entry {
    target: Arc<Target>,
    /// The place in the chain of the policy that named it.
    policy: Option<usize>,
    /// What the call had spent here when it left.
    counts: Vec<Count>,
    /// Its address, if its last failure was the endpoint's and not the key's.
    outage: Option<Address>,
}

impl Entry {
    fn new(target: Arc<Target>, policy: Option<usize>) -> Self {
        Self { target, policy, counts: Vec::new(), outage: None }
    }
}

/// Why a call may not go to a target.
enum Forbidden {
    NotAllowed,
    DoesNotFit(EditError),
}

impl Route {
    pub(crate) fn new(schedule: Schedule, forwarded: bool) -> Self {
        Self {
            schedule,
            targets: Vec::new(),
            first_counted: 0,
            moved: None,
            header_edits: Vec::new(),
            pinned: false,
            forwarded,
        }
    }

    /// Adds the `targets` of the policy at `place` in the chain. One that is added later votes
    /// earlier, so its targets come first.
    pub(crate) fn add(&mut self, targets: Vec<Arc<Target>>, place: usize) {
        if targets.is_empty() {
            return;
        } else if self.targets.is_empty() {
            self.targets.push(Entry::new(Arc::new(Target::original()), None));
        }
        self.targets
            .splice(1..1, targets.into_iter().map(|target| Entry::new(target, Some(place))));
        self.first_counted = place + 1;
    }

    /// Starts where `request` is, with the targets that serve its model. If an earlier call moved
    /// it, its original address is a target again, unless the user has given it another since.
    pub(crate) fn start(&mut self, request: &ModelRequest) {
        if self.targets.is_empty() {
            return;
        }
        let mut moved = request.memory().moved.as_deref().cloned();
        let mut is_away = false;
        if let Some(moved) = &mut moved {
            let now = request.address();
            let aimed = &moved.aimed;
            let was_readdressed = (&now.uri, &now.model) != (&aimed.uri, &aimed.model);
            if was_readdressed || moved.target.is_like(&self.targets[0].target) {
                moved.home = now.clone();
                moved.aimed = now;
            } else {
                // The idempotency key belonged to the earlier call.
                moved.home.headers.remove("idempotency-key");
                is_away = true;
            }
        }
        let model = moved.as_ref().map_or(request.model(), |moved| moved.home.model.as_deref());
        self.targets.retain(|entry| entry.target.serves(model));
        if let Some(moved) = moved.as_ref().filter(|_| is_away) {
            let known = self.targets.iter().position(|entry| entry.target.is_like(&moved.target));
            self.schedule.start_at(known.unwrap_or(self.targets.len()));
            self.targets.extend(known.is_none().then(|| Entry::new(moved.target.clone(), None)));
        }
        self.moved = moved.map(Arc::new);
    }

    pub(crate) fn has_fallbacks(&self) -> bool {
        self.targets.len() > 1
    }

    /// Whether the `policy` at that place in the chain counts for the whole call.
    pub(crate) fn counts_all_targets(&self, policy: usize) -> bool {
        policy + 1 < self.first_counted
    }

    /// Notes whether the failure of `request` was an outage, which no other key there would escape.
    pub(crate) fn note_outage(&mut self, request: &ModelRequest, is_outage: bool) {
        if let Some(entry) = self.targets.get_mut(self.schedule.current()) {
            entry.outage = is_outage.then(|| request.address());
        }
    }

    /// The move that is due, if any. It goes to a target that the call has already tried, or to a
    /// fallback of the `policy` at that place in the chain.
    pub(crate) fn leave(
        &self,
        wanted: Wanted,
        policy: Option<usize>,
        request: &ModelRequest,
    ) -> Option<(Step, &Target)> {
        let places = (0..self.targets.len()).filter(|&place| {
            let owner = self.targets[place].policy;
            owner.is_none() || owner == policy || self.schedule.has_been_at(place)
        });
        let step =
            self.schedule.leave(wanted, Instant::now(), places, |to| self.may_go(to, request))?;
        // Going back to a tried target comes last, after every policy has offered its untried ones.
        let is_untried = !self.schedule.has_failed_at(step.to);
        (is_untried || policy.is_none()).then(|| (step, &*self.targets[step.to].target))
    }

    pub(crate) fn may_go(&self, to: usize, request: &ModelRequest) -> bool {
        let aimed = self.aimed_at(to, request);
        if let Err(Forbidden::DoesNotFit(error)) = &aimed {
            tracing::warn!(%error, target = %self.targets[to].target, "skipping a fallback");
        }
        aimed.is_ok()
    }

    /// The open targets that the call may move to, each with the request as it would be sent there.
    pub(crate) fn others(&self, request: &ModelRequest) -> Vec<(usize, ModelRequest)> {
        let open = (0..self.targets.len()).filter(|to| self.schedule.is_open(*to));
        open.filter_map(|to| Some((to, self.aimed_at(to, request).ok()?))).collect()
    }

    /// Moves the call if it may. The target that it leaves keeps its share of the policies' `counts`.
    pub(crate) fn move_to(
        &mut self,
        to: usize,
        request: &mut ModelRequest,
        counts: &mut Vec<Count>,
    ) {
        let Ok(aimed) = self.aimed_at(to, request) else { return };
        self.header_edits = self.header_edits(request);
        self.moved = aimed.memory().moved.clone();
        *request = aimed;

        counts.resize(counts.len().max(self.first_counted), Count::default());
        self.targets[self.schedule.current()].counts = counts.split_off(self.first_counted);
        if let Some(policy) = self.targets[to].policy.filter(|_| !self.schedule.has_been_at(to)) {
            // The policies between two that name fallbacks start afresh too.
            counts[policy + 1..].fill(Count::default());
        }
        counts.append(&mut self.targets[to].counts);
        self.schedule.arrive(to);
        tracing::debug!(target = request.target_name(), "moving");
    }

    /// After a policy's edit, which may have `rebuilt` the request. One with the address of its
    /// home is aimed at the current target again.
    pub(crate) fn follow_edit(
        &mut self,
        before: &ModelRequest,
        request: &mut ModelRequest,
        rebuilt: bool,
    ) {
        let at_home = |moved: &&Arc<Moved>| rebuilt && moved.home.endpoint() == request.endpoint();
        if let Some(moved) = self.moved.as_ref().filter(at_home) {
            let moved = Moved { home: request.address(), ..Moved::clone(moved) };
            let target = &self.targets[self.schedule.current()].target;
            match aim(request, Some(&moved), target, &self.header_edits) {
                Ok(aimed) => (self.moved, *request) = (aimed.memory().moved.clone(), aimed),
                Err(error) => tracing::warn!(%error, %target, "leaving a fallback"),
            }
        }
        if before.endpoint() != request.endpoint() {
            self.schedule.forget_stalls();
        }
    }

    fn aimed_at(&self, to: usize, request: &ModelRequest) -> Result<ModelRequest, Forbidden> {
        let entry = (self.targets.get(to))
            .filter(|_| to != self.schedule.current())
            .filter(|_| !self.pinned && rules::may_move(request, self.forwarded))
            .ok_or(Forbidden::NotAllowed)?;
        let aimed = aim(request, self.moved.as_deref(), &entry.target, &self.header_edits(request))
            .map_err(Forbidden::DoesNotFit)?;
        let mut outages = self.targets.iter().filter_map(|entry| entry.outage.as_ref());
        let is_down = !self.schedule.has_been_at(to)
            && outages.any(|down| {
                down.endpoint() == aimed.endpoint() && down.account() != aimed.account()
            });
        if is_down || !rules::keeps_what_it_names(request, &aimed) {
            return Err(Forbidden::NotAllowed);
        }
        Ok(aimed)
    }

    /// The policies' edits to headers so far.
    fn header_edits(&self, request: &ModelRequest) -> Vec<HeaderEdit> {
        let latest = self.moved.iter().flat_map(|moved| HeaderEdit::since(moved, request));
        self.header_edits.iter().cloned().chain(latest).collect()
    }
}
