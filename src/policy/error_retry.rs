use std::{
    any::Any,
    error::Error,
    fmt,
    ops::Deref,
    sync::{Arc, Mutex},
    time::Duration,
};

use crate::{
    base::{BoxError, lock, text},
    hook::{Attempt, Decision, Retry, RetryPolicy, Verdict},
    model::{Candidate, ModelRequest},
    wire::{Role, classify::causes},
};

const MAX_NOTE: usize = 2 << 10;

/// For agents: after an unexpected error, waits 3 s, tells the model what failed, and retries,
/// once in each [`Scope`].
///
/// [`times`](crate::PolicyExt::times) sets the count, and
/// [`with_backoff`](crate::PolicyExt::with_backoff) the wait. Without a scope, the count is that
/// of the call at one target. Errors that are controlled flow are never retried, and reset the count: those with
/// [`Handled`] or [`Repairable`] among their causes, and those that
/// [`controlled_if`](ErrorRetry::controlled_if) picks. Every other error is unexpected, even one
/// that the defaults take as final, such as a bad key or a context overflow.
///
/// It works with any response, and any error that is an [`Error`], a `BoxError` or an
/// `anyhow::Error`. Where an inner policy already retries, it stands back. For it to see the
/// errors of tools too, put it in a [`RetryHookLayer`](crate::RetryHookLayer) around a service
/// that calls the model and runs them.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// use tower_retry_hook::policy::Scope;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::error(400, "invalid_image", "Cannot read it."), Turn::answer("Hello")]);
/// let model = ModelRetryLayer::new().policy(policy::error_retry()).layer(provider);
///
/// let turn = Scope::new();
/// model.oneshot(request.with_extension(turn.clone())).await?.into_reply().await?;
/// let sent = turn.last_request().expect("a call was made");
/// assert!(str::from_utf8(sent.body())?.contains("Cannot read it."));
/// # Ok(()) }
/// ```
pub fn error_retry<E: AsError<Via>, Via>() -> ErrorRetry<E> {
    let note = |error: &str| {
        format!(
            "The last step failed with this error: {error}\nCarry on with the task from where you were."
        )
    };
    ErrorRetry { as_error: E::as_error, note: Arc::new(note), is_controlled: None }
}

type Predicate<E> = Arc<dyn Fn(&E) -> bool + Send + Sync>;

/// The policy that [`error_retry`] makes.
pub struct ErrorRetry<E> {
    as_error: fn(&E) -> &(dyn Error + 'static),
    note: Arc<dyn Fn(&str) -> String + Send + Sync>,
    is_controlled: Option<Predicate<E>>,
}

impl<E> ErrorRetry<E> {
    /// Writes the note from the error's text. Both are redacted, and the note is cut at 2 KiB.
    pub fn with_note(mut self, note: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        self.note = Arc::new(note);
        self
    }

    /// Counts the errors for which `predicate` holds as controlled flow too.
    pub fn controlled_if(mut self, predicate: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        self.is_controlled = Some(Arc::new(predicate));
        self
    }
}

/// The attempt's error, or the one that its response reports if that is a [`Candidate`].
fn error_of<'a, Res: Any, E: Any>(attempt: &Attempt<'a, ModelRequest, Res, E>) -> Option<&'a E> {
    attempt.error().or_else(|| {
        let response: &Candidate = (attempt.response()? as &dyn Any).downcast_ref()?;
        (response.error()? as &dyn Any).downcast_ref()
    })
}

impl<Res: 'static, E: 'static> RetryPolicy<ModelRequest, Res, E> for ErrorRetry<E> {
    fn decide(&self, attempt: &Attempt<'_, ModelRequest, Res, E>) -> Decision<ModelRequest> {
        let request = attempt.request();
        let scope = request.extensions().get::<Scope>();
        if let Some(scope) = scope {
            let mut last = request.clone();
            // Otherwise the scope and the request would keep each other alive.
            last.extensions_mut().remove::<Scope>();
            lock(&scope.0).last_request = Some(last);
        }
        let Some(error) = error_of(attempt) else { return Verdict::Pass.into() };
        let cause = (self.as_error)(error);
        let is_marked =
            causes(cause).any(|cause| cause.is::<Handled>() || cause.is::<Repairable>());
        if is_marked || self.is_controlled.as_ref().is_some_and(|is| is(error)) {
            scope.inspect(|scope| lock(&scope.0).retries = 0);
            return Verdict::Stop.into();
        }
        if matches!(attempt.verdict(), Verdict::Retry(_) | Verdict::Stop) {
            return Verdict::Pass.into();
        }
        let reason = text::printable(&request.redact(&cause.to_string()));
        if scope.zip(attempt.max_retries()).is_some_and(|(scope, max)| scope.retries() >= max) {
            return Verdict::Exhausted(reason.into()).into();
        }
        let note = request.redact(&(self.note)(&reason));
        let edit = move |request: &mut ModelRequest| {
            let before = request.body().len();
            match request.append_message(Role::User, text::truncate(&note, MAX_NOTE)) {
                Ok(()) => request.memory_mut().notes += request.body().len().saturating_sub(before),
                Err(error) => tracing::warn!(%error, "retrying without a note"),
            }
        };
        Retry::because(reason).backing_off(Duration::from_secs(3)).edit(edit).into()
    }

    fn on_retry(&self, attempt: &Attempt<'_, ModelRequest, Res, E>) {
        if let Some(scope) = attempt.request().extensions().get::<Scope>() {
            let mut state = lock(&scope.0);
            state.retries = state.retries.saturating_add(1);
        }
    }

    fn max_retries(&self) -> Option<u32> {
        Some(1)
    }

    fn name(&self) -> &'static str {
        "error_retry"
    }
}

clone_fields!(ErrorRetry<E> { as_error, note, is_controlled });

debug_as!(ErrorRetry<E>);

// Markers for errors that an agent expects, and that `error_retry` must not retry.

macro_rules! marker {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// [`error_retry`](super::error_retry) never retries an error with this among its causes.
        #[derive(Debug)]
        pub struct $name(BoxError);

        impl $name {
            /// Marks `error`, which may also be a message.
            pub fn new(error: impl Into<BoxError>) -> Self {
                Self(error.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl Error for $name {
            fn source(&self) -> Option<&(dyn Error + 'static)> {
                Some(&*self.0)
            }
        }
    };
}

marker! {
    /// Marks an error that has already been dealt with.
    Handled
}

marker! {
    /// Marks an error that the agent's own loop passes to the model to repair.
    Repairable
}

/// An error, or a box of one. `Via` only keeps the two implementations apart, and is inferred.
///
/// It cannot be named from outside, and so is sealed.
#[diagnostic::on_unimplemented(
    note = "the error type must implement `Error`, or be a `BoxError` or an `anyhow::Error`"
)]
pub trait AsError<Via> {
    fn as_error(&self) -> &(dyn Error + 'static);
}

impl<E: Error + 'static> AsError<()> for E {
    fn as_error(&self) -> &(dyn Error + 'static) {
        self
    }
}

impl<E: Deref<Target = dyn Error + Send + Sync>> AsError<Box<()>> for E {
    fn as_error(&self) -> &(dyn Error + 'static) {
        &**self
    }
}

/// The calls of one agent turn, which share the count of [`error_retry`](super::error_retry).
///
/// Add a clone to each request with [`ModelRequest::with_extension`]. A new scope starts from
/// zero, and a success does not reset it. It is meant for calls that follow one another: of calls
/// that fail at the same moment, each may take the scope's last retry.
#[derive(Clone, Debug, Default)]
pub struct Scope(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    retries: u32,
    last_request: Option<ModelRequest>,
}

impl Scope {
    /// A scope with no retries spent.
    pub fn new() -> Self {
        Self::default()
    }

    /// The retries spent since the scope began or was last reset.
    pub fn retries(&self) -> u32 {
        lock(&self.0).retries
    }

    /// The request of the latest attempt, with any note, to keep in the agent's history.
    pub fn last_request(&self) -> Option<ModelRequest> {
        lock(&self.0).last_request.clone()
    }
}
