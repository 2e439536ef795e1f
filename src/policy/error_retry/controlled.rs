//! Markers for errors that an agent expects, and that `error_retry` must not retry.

use std::{error::Error, fmt, ops::Deref};

use crate::{base::BoxError, wire::classify::causes};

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

pub(super) fn is_marked(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| cause.is::<Handled>() || cause.is::<Repairable>())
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
