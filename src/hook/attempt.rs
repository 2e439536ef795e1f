use std::{fmt::Debug, time::Duration};

use tokio::time::Instant;

use super::{
    Verdict,
    ledger::{LazyBox, Ledger},
    limits::Limits,
    tally::Tally,
};
use crate::base::history::{History, NO_HISTORY};

/// What an [`Attempt`] shows of its call.
pub(super) trait CallFacts<Req> {
    fn request(&self) -> &Req;
    fn started(&self) -> Instant;
    fn ledger(&self) -> &LazyBox<Ledger>;
    fn limits(&self) -> &Limits;
    fn max_retries(&self, policy: usize) -> Option<u32>;
}

/// What a policy sees of an attempt that has just ended.
pub struct Attempt<'a, Req, Res, E> {
    pub(super) call: &'a dyn CallFacts<Req>,
    pub(super) result: &'a Result<Res, E>,
    /// The attempt's number and the votes so far. `None` in a first attempt while every policy has
    /// passed.
    pub(super) voting: Option<(u32, &'a Tally<Req>)>,
    /// The place in the chain of the policy that is being asked.
    pub(super) policy: usize,
}

impl<'a, Req, Res, E> Attempt<'a, Req, Res, E> {
    /// The request, with the edits of earlier retries.
    pub fn request(&self) -> &'a Req {
        self.call.request()
    }

    /// What the inner service returned.
    pub fn result(&self) -> &'a Result<Res, E> {
        self.result
    }

    /// The response, if the inner service returned one.
    pub fn response(&self) -> Option<&'a Res> {
        self.result.as_ref().ok()
    }

    /// The error, if the inner service returned one.
    pub fn error(&self) -> Option<&'a E> {
        self.result.as_ref().err()
    }

    /// The attempt's number in this call, from 1.
    pub fn number(&self) -> u32 {
        self.voting.map_or(1, |(number, _)| number)
    }

    /// The time since the call began.
    pub fn elapsed(&self) -> Duration {
        self.call.started().elapsed()
    }

    /// How many of this call's retries the policy voted for, since the last
    /// [fresh](super::Retry::fresh) start. A model call counts them for each target.
    pub fn retries(&self) -> u32 {
        self.call.ledger().get().map_or(0, |ledger| ledger.count(self.policy).retries)
    }

    /// The policy's limit on retries, as [`times`](super::PolicyExt::times) left it.
    pub fn max_retries(&self) -> Option<u32> {
        self.call.max_retries(self.policy)
    }

    /// The earlier attempts of this call.
    pub fn history(&self) -> &'a History {
        self.call.ledger().get().map_or(&NO_HISTORY, |ledger| &ledger.history)
    }

    /// The verdict of the policies that have already run. It is never `NotBefore`: see
    /// [`wait`](Self::wait).
    pub fn verdict(&self) -> &'a Verdict<Req> {
        self.voting.map_or(const { &Verdict::Pass }, |(_, tally)| &tally.verdict)
    }

    /// How long a retry would wait, going by the policies that have already run.
    pub fn wait(&self) -> Duration {
        self.voting.map_or(Duration::ZERO, |(_, tally)| tally.wait())
    }

    /// The layer's `max_wait`, or [`Duration::MAX`] if it has none.
    pub fn max_wait(&self) -> Duration {
        self.call.limits().max_wait
    }

    /// Runs `f` on a value that this policy keeps for the length of this call.
    ///
    /// The value starts as `T::default()`. Each policy has its own, one for each type.
    pub fn with_state<T, R>(&self, f: impl FnOnce(&mut T) -> R) -> R
    where
        T: Default + Send + 'static,
    {
        let ledger = self.call.ledger().get_or_default();
        // The value is taken out while `f` runs, so that `f` may ask for state of another type.
        let kept = {
            let mut states = ledger.states.borrow_mut();
            let place = states.iter().position(|(p, state)| *p == self.policy && state.is::<T>());
            place.and_then(|place| states.swap_remove(place).1.downcast::<T>().ok())
        };
        let mut state = kept.unwrap_or_default();
        let value = f(&mut state);
        ledger.states.borrow_mut().push((self.policy, state));
        value
    }

    /// The longest wait that the layer's limits on time still allow.
    pub(crate) fn longest_wait(&self) -> Duration {
        self.call.limits().longest_wait(self.elapsed())
    }

    /// For how many of this call's retries the policy voted `NotBefore`.
    pub(crate) fn floors(&self) -> u32 {
        let floors = self.call.ledger().get().map_or(0, |ledger| ledger.count(self.policy).floors);
        self.voting.map_or(floors, |(_, tally)| tally.counted(floors))
    }
}

debug_as!(
    Attempt<'_, Req: Debug, Res: Debug, E: Debug>,
    number = number(),
    request = request(),
    result = result,
    verdict = verdict()
);
