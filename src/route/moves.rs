//! The way of one call through its targets.

use std::{mem, sync::Arc};

use tokio::time::Instant;

use super::{
    aim::{HeaderEdit, aim},
    rules,
};
use crate::{
    base::count::Count,
    model::{
        ModelError, ModelRequest, Target,
        request::address::{Address, Moved},
    },
    wire::{EditError, ErrorKind},
};

/// Why a call moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The call gives up on its target for good.
    GaveUp,
    /// It gives up on a target that limits it.
    RateLimit,
    /// It gives up on the endpoint, whatever the key.
    Outage,
    /// Its target is held or busy. The call may come back.
    Health,
    /// A hedge has output first. The call may come back.
    Hedge,
    /// It has tried all its targets, and begins again.
    NextRound,
}

impl Cause {
    /// For a call that gives up on its target, after `failure` or else a rejected answer.
    pub(crate) fn after(failure: Option<&ModelError>) -> Self {
        match failure.map(ModelError::kind) {
            Some(ErrorKind::RateLimit) => Self::RateLimit,
            Some(kind) if kind.is_transient() => Self::Outage,
            _ => Self::GaveUp,
        }
    }

    fn passes(self) -> bool {
        matches!(self, Self::RateLimit | Self::Outage)
    }
}

/// A call's targets, where it is, and what it has spent at each. It alone decides whether the call
/// may move. The fallback policy, health and the hedge only propose a target, by its place here.
#[derive(Default)]
pub(crate) struct Route {
    /// The original target, and then the fallbacks in order. Empty if there are none.
    targets: Vec<Entry>,
    current: usize,
    /// The policies from this place in the chain on count their retries for each target.
    first_counted: usize,
    /// A copy of the request's, which an edit that builds another request would lose.
    moved: Option<Arc<Moved>>,
    header_edits: Vec<HeaderEdit>,
    /// Where the call met an outage.
    outages: Vec<Address>,
    /// How many attempts at the current target have stalled.
    stalls: u8,
    /// Only the current target can answer, since a job is running there.
    pub(crate) pinned: bool,
    /// The request came through `for_http()`, so nobody chose it for these targets.
    pub(crate) forwarded: bool,
}

struct Entry {
    target: Arc<Target>,
    given_up: Option<Cause>,
    /// What the call had spent here when it left.
    stalls: u8,
    counts: Vec<Count>,
    backoff_ends: Option<Instant>,
}

impl Entry {
    fn new(target: Arc<Target>) -> Self {
        Self { target, given_up: None, stalls: 0, counts: Vec::new(), backoff_ends: None }
    }
}

/// Why a call may not go to a target.
enum Forbidden {
    NotAllowed,
    DoesNotFit(EditError),
}

impl Route {
    /// Adds the `targets` of the policy at `place` in the chain. One that is added later votes
    /// earlier, so its targets come first.
    pub(crate) fn add(&mut self, targets: &[Arc<Target>], place: usize) {
        if targets.is_empty() {
            return;
        } else if self.targets.is_empty() {
            self.targets.push(Entry::new(Arc::new(Target::original())));
        }
        self.targets.splice(1..1, targets.iter().cloned().map(Entry::new));
        self.first_counted = place + 1;
    }

    /// Starts where `request` is. If an earlier call moved it, its home is a target again, unless
    /// the user has given it another address since.
    pub(crate) fn start(&mut self, request: &ModelRequest) {
        let Some(moved) = request.memory().moved.as_ref().filter(|_| !self.targets.is_empty())
        else {
            return;
        };
        let mut moved = Moved::clone(moved);
        let (now, aimed) = (request.address(), &moved.aimed);
        let was_readdressed = (&now.uri, &now.model) != (&aimed.uri, &aimed.model);
        if was_readdressed || moved.target.is_like(&self.targets[0].target) {
            (moved.home, moved.aimed) = (now.clone(), now);
        } else {
            // It stood for an earlier request.
            moved.home.headers.remove("idempotency-key");
            let known = self.targets.iter().position(|entry| entry.target.is_like(&moved.target));
            self.current = known.unwrap_or(self.targets.len());
            self.targets.extend(known.is_none().then(|| Entry::new(moved.target.clone())));
        }
        self.moved = Some(Arc::new(moved));
    }

    pub(crate) fn has_fallbacks(&self) -> bool {
        !self.targets.is_empty()
    }

    pub(crate) fn stalls(&self) -> u8 {
        self.stalls
    }

    /// Owes the current target a backoff `until` then, or any longer one that the call left unserved.
    pub(crate) fn back_off(&mut self, until: Instant) -> Instant {
        let Some(entry) = self.targets.get_mut(self.current) else { return until };
        *entry.backoff_ends.insert(entry.backoff_ends.map_or(until, |owed| owed.max(until)))
    }

    pub(crate) fn backoff_ends(&self, place: usize) -> Option<Instant> {
        self.targets.get(place)?.backoff_ends
    }

    pub(crate) fn note_stall(&mut self) {
        self.stalls = self.stalls.saturating_add(1);
    }

    /// The first that the call may move to of its original target and `targets`.
    pub(crate) fn next(
        &self,
        targets: &[Arc<Target>],
        cause: Cause,
        request: &ModelRequest,
    ) -> Option<(usize, &Target)> {
        let is_named = |entry: &Entry| targets.iter().any(|t| Arc::ptr_eq(t, &entry.target));
        let named = self.targets.iter().enumerate().filter(|(to, e)| *to == 0 || is_named(e));
        named.map(|(to, entry)| (to, &*entry.target)).find(|(to, target)| {
            let aimed = self.aimed_at(*to, cause, request);
            if let Err(Forbidden::DoesNotFit(error)) = &aimed {
                tracing::warn!(%error, %target, "skipping a fallback");
            }
            aimed.is_ok()
        })
    }

    /// The targets that the call may move to, each with the request as it would be sent there.
    pub(crate) fn others(
        &self,
        cause: Cause,
        request: &ModelRequest,
    ) -> Vec<(usize, ModelRequest)> {
        let aimed = |to| Some((to, self.aimed_at(to, cause, request).ok()?));
        (0..self.targets.len()).filter_map(aimed).collect()
    }

    /// Moves the call if it may, and says whether it did. The target that it leaves keeps its stalls
    /// and its share of the policies' `counts`.
    pub(crate) fn move_to(
        &mut self,
        to: usize,
        cause: Cause,
        request: &mut ModelRequest,
        counts: &mut Vec<Count>,
    ) -> bool {
        let Ok(aimed) = self.aimed_at(to, cause, request) else { return false };
        self.header_edits = self.header_edits(request);
        self.moved = aimed.memory().moved.clone();
        let left = mem::replace(request, aimed);
        self.outages.extend((cause == Cause::Outage).then(|| left.address()));

        let from = &mut self.targets[self.current];
        from.given_up = Some(cause).filter(|cause| *cause == Cause::GaveUp || cause.passes());
        counts.resize(counts.len().max(self.first_counted), Count::default());
        (from.stalls, from.counts) = (self.stalls, counts.split_off(self.first_counted));
        counts.append(&mut self.targets[to].counts);
        (self.current, self.stalls) = (to, self.targets[to].stalls);
        tracing::debug!(target = request.target_name(), ?cause, "moving");
        true
    }

    /// Whether the call has left a target for a failure that passes.
    pub(crate) fn has_next_round(&self) -> bool {
        !self.pinned && self.targets.iter().any(|entry| entry.given_up.is_some_and(Cause::passes))
    }

    /// Opens those targets again, and moves to the first. The current one is left for `cause`.
    pub(crate) fn begin_round(
        &mut self,
        cause: Cause,
        request: &mut ModelRequest,
        counts: &mut Vec<Count>,
    ) {
        let first = self.targets.iter().position(|entry| entry.given_up.is_some_and(Cause::passes));
        for entry in &mut self.targets {
            entry.given_up.take_if(|cause| cause.passes());
        }
        self.outages.clear();
        if let Some(first) = first {
            self.move_to(
                first,
                if cause.passes() { Cause::NextRound } else { cause },
                request,
                counts,
            );
        }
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
            let target = &self.targets[self.current].target;
            match aim(request, Some(&moved), target, &self.header_edits) {
                Ok(aimed) => (self.moved, *request) = (aimed.memory().moved.clone(), aimed),
                Err(error) => tracing::warn!(%error, %target, "leaving a fallback"),
            }
        }
        if before.endpoint() != request.endpoint() {
            self.stalls = 0;
        }
    }

    fn aimed_at(
        &self,
        to: usize,
        cause: Cause,
        request: &ModelRequest,
    ) -> Result<ModelRequest, Forbidden> {
        let entry =
            self.targets.get(to).filter(|entry| to != self.current && entry.given_up.is_none());
        let entry = entry
            .filter(|_| !self.pinned && rules::may_move(request, self.forwarded))
            .ok_or(Forbidden::NotAllowed)?;
        let aimed = aim(request, self.moved.as_deref(), &entry.target, &self.header_edits(request))
            .map_err(Forbidden::DoesNotFit)?;
        let here = (cause == Cause::Outage).then(|| request.address());
        let mut outages = self.outages.iter().chain(&here);
        let is_down = outages
            .any(|down| down.endpoint() == aimed.endpoint() && down.account() != aimed.account());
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
