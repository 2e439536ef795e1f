use std::sync::{Mutex, MutexGuard, PoisonError};

/// One call's panic must not fail the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
