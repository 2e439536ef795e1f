use std::{borrow::Cow, fmt, time::Duration};

use futures::future::BoxFuture;

use crate::route::Step;

/// A policy's vote on an outcome.
#[derive(Debug)]
#[non_exhaustive]
pub enum Verdict<Req> {
    /// No opinion: the verdict so far stands.
    Pass,
    /// The policy would retry, for this reason, but its count is spent.
    ///
    /// It replaces only `Pass`, and is what a fallback waits for.
    Exhausted(Cow<'static, str>),
    /// No opinion, but if there is a retry, it waits at least this long.
    NotBefore(Duration),
    /// Try again. Replaces the verdict so far.
    Retry(Retry<Req>),
    /// Return this outcome. Replaces the verdict so far.
    Stop,
}

/// A [`Verdict`], now or after some asynchronous work. `.into()` makes one from a `Verdict` or a
/// [`Retry`].
#[non_exhaustive]
pub enum Decision<Req> {
    /// The verdict is known.
    Now(Verdict<Req>),
    /// The chain waits for this future before it asks the next policy.
    Later(BoxFuture<'static, Verdict<Req>>),
}

type Edit<Req> = Box<dyn FnOnce(&mut Req) + Send>;

/// A request for another attempt.
pub struct Retry<Req> {
    pub(super) reason: Cow<'static, str>,
    pub(super) delay: Option<Duration>,
    pub(super) edit: Option<Edit<Req>>,
    pub(super) step: Option<Step>,
    pub(super) fresh: bool,
    pub(super) beyond_max_wait: bool,
}

impl<Req> Retry<Req> {
    /// Asks for a retry. The reason goes to the log, the observers and the history.
    pub fn because(reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            reason: reason.into(),
            delay: None,
            edit: None,
            step: None,
            fresh: false,
            beyond_max_wait: false,
        }
    }

    /// Waits this long first, or for the longest [`Verdict::NotBefore`] if that is longer.
    ///
    /// Without it, the retry inherits the delay of the one that it replaced.
    pub fn after(mut self, delay: Duration) -> Self {
        self.delay = Some(delay);
        self
    }

    /// Changes the request for the next attempt and all later ones, if this retry wins the vote.
    ///
    /// Write the closure's argument with its type, as in `|request: &mut MyRequest|`: the compiler
    /// does not know it yet at that point.
    pub fn edit(mut self, edit: impl FnOnce(&mut Req) + Send + 'static) -> Self {
        self.edit = Some(Box::new(edit));
        self
    }

    /// Makes the retry a move to another target. The waits and counts of the later policies stay
    /// with the target that the call leaves.
    pub(crate) fn taking(self, step: Step) -> Self {
        Self { step: Some(step), ..self.after(step.wait).fresh() }
    }

    pub(crate) fn changes_the_request(&self) -> bool {
        self.edit.is_some() || self.step.is_some()
    }

    /// Starts over: the counts and waits of the policies added after this one
    /// are cleared.
    pub fn fresh(mut self) -> Self {
        self.fresh = true;
        self
    }

    /// Exempts the retry from `max_wait`, for a policy that has its own limit on time.
    pub(crate) fn beyond_max_wait(self) -> Self {
        Self { beyond_max_wait: true, ..self }
    }

    /// Why the retry is wanted.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl<Req> From<Retry<Req>> for Verdict<Req> {
    fn from(retry: Retry<Req>) -> Self {
        Self::Retry(retry)
    }
}

impl<Req> From<Retry<Req>> for Decision<Req> {
    fn from(retry: Retry<Req>) -> Self {
        Self::Now(retry.into())
    }
}

impl<Req> From<Verdict<Req>> for Decision<Req> {
    fn from(verdict: Verdict<Req>) -> Self {
        Self::Now(verdict)
    }
}

impl<Req> fmt::Debug for Retry<Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry")
            .field("reason", &self.reason)
            .field("delay", &self.delay)
            .field("fresh", &self.fresh)
            .finish_non_exhaustive()
    }
}

impl<Req: fmt::Debug> fmt::Debug for Decision<Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Now(verdict) => f.debug_tuple("Now").field(verdict).finish(),
            Self::Later(_) => f.write_str("Later(..)"),
        }
    }
}
