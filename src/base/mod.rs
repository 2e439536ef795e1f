//! Plain data and helpers that every other folder may use.

pub(crate) mod authority;
pub(crate) mod backoff;
pub(crate) mod duration;
pub(crate) mod history;
pub(crate) mod is_service;
pub(crate) mod setting;
pub(crate) mod text;
pub(crate) mod usage;

pub(crate) use tower::BoxError;

/// Locks a mutex whose data stays valid even if a holder panicked.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Implements `Debug` with the type's name and the given fields alone, each of which may end in a
/// method call. The others are closures or streams, or may hold a key or a prompt.
macro_rules! debug_as {
    (
        $name:ident $(<$($param:ident $(: $bound:path)?),*>)?
        $(, $label:ident = $($field:tt).+ $(($($argument:expr)?))?)*
    ) => {
        impl$(<$($param $(: $bound)?),*>)? std::fmt::Debug for $name$(<$($param),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($label), &self.$($field).+ $(($($argument)?))?))*
                    .finish_non_exhaustive()
            }
        }
    };
}
