//! Plain data and helpers that every other folder may use.

pub(crate) mod authority;
pub(crate) mod backoff;
pub(crate) mod duration;
pub(crate) mod history;
pub(crate) mod is_service;
pub(crate) mod setting;
pub(crate) mod text;
pub(crate) mod usage;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

pub(crate) use tower::BoxError;

/// Locks a mutex whose data stays valid even if a holder panicked.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A hash that is the same throughout this process. It has no secret, so it must not be shown.
pub(crate) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// Implements `Debug` with the type's name and the given fields alone, each of which may end in a
/// method call. The others are closures or streams, or may hold a key or a prompt.
macro_rules! debug_as {
    (
        $name:ident $(<$($lifetime:lifetime,)? $($param:ident $(: $bound:path)?),*>)?
        $(, $label:ident = $($field:tt).+ $(($($argument:expr)?))?)*
    ) => {
        impl$(<$($param $(: $bound)?),*>)? std::fmt::Debug for $name$(<$($lifetime,)? $($param),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($label), &self.$($field).+ $(($($argument)?))?))*
                    .finish_non_exhaustive()
            }
        }
    };
}

/// Implements `Clone` field by field. A derive would also ask it of every type parameter, though a
/// layer only names its request, response and error.
macro_rules! clone_fields {
    ($name:ident<$($param:ident $(: [$($bounds:tt)*])?),*> { $($field:tt),* }) => {
        impl<$($param $(: $($bounds)*)?),*> Clone for $name<$($param),*> {
            fn clone(&self) -> Self {
                Self { $($field: self.$field.clone()),* }
            }
        }
    };
}
