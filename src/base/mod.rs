//! Plain data and helpers that every other folder may use.

pub(crate) mod authority;
pub(crate) mod backoff;
pub(crate) mod count;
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
