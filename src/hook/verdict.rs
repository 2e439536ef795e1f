use std::{borrow::Cow, time::Duration};

use futures::future::BoxFuture;

use crate::base::BoxError;

/// A policy's vote on an outcome.
#[derive(Debug)]
#[non_exhaustive]
pub enum Verdict<Req> {
    /// No opinion: the verdict so far stands.
    Pass,
    /// The policy would retry, for this reason, but its count is spent.
    ///
    /// It replaces only `Pass`, but the outcome is objected to all the same.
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

type Edit<Req> = Box<dyn FnOnce(&mut Req) -> Result<(), BoxError> + Send>;

/// What an edit may return. It cannot be named from outside.
#[diagnostic::on_unimplemented(
    message = "an edit returns `()` or a `Result<(), E>`, and not `{Self}`"
)]
pub trait Edited {
    fn into_result(self) -> Result<(), BoxError>;
}

impl Edited for () {
    fn into_result(self) -> Result<(), BoxError> {
        Ok(())
    }
}

impl<E: Into<BoxError>> Edited for Result<(), E> {
    fn into_result(self) -> Result<(), BoxError> {
        self.map_err(Into::into)
    }
}

/// A request for another attempt.
pub struct Retry<Req> {
    pub(super) reason: Cow<'static, str>,
    delay: Option<Duration>,
    /// The wait from the policy's backoff, which a later `with_backoff` replaces.
    backoff: Option<Duration>,
    pub(crate) edit: Option<Edit<Req>>,
    pub(super) fresh: bool,
}

impl<Req> Retry<Req> {
    /// Asks for a retry. The reason goes to the log, the observers and the history.
    pub fn because(reason: impl Into<Cow<'static, str>>) -> Self {
        Self { reason: reason.into(), delay: None, backoff: None, edit: None, fresh: false }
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
    ///
    /// It may return a `Result`, whose error ends the call with [`EditFailed`](super::StopReason::EditFailed).
    pub fn edit<R: Edited>(mut self, edit: impl FnOnce(&mut Req) -> R + Send + 'static) -> Self {
        self.edit = Some(Box::new(|request| edit(request).into_result()));
        self
    }

    /// Starts over: the counts and waits of the policies added after this one
    /// are cleared.
    pub fn fresh(mut self) -> Self {
        self.fresh = true;
        self
    }

    /// Why the retry is wanted.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub(crate) fn backing_off(self, wait: Duration) -> Self {
        Self { backoff: Some(wait), ..self }
    }

    pub(super) fn delay(&self) -> Option<Duration> {
        self.delay.max(self.backoff)
    }
}

impl<Req: 'static> Decision<Req> {
    /// Changes the retry that this decides on, if it does.
    pub(crate) fn map_retry(
        self,
        change: impl FnOnce(Retry<Req>) -> Retry<Req> + Send + 'static,
    ) -> Self {
        let map = |verdict| match verdict {
            Verdict::Retry(retry) => Verdict::Retry(change(retry)),
            verdict => verdict,
        };
        match self {
            Self::Now(verdict) => Self::Now(map(verdict)),
            Self::Later(future) => Self::Later(Box::pin(async { map(future.await) })),
        }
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

debug_as!(Retry<Req>, reason = reason, delay = delay, fresh = fresh);

debug_as!(Decision<Req>);
