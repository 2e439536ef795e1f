//! The ready-made policies.

mod agent;
mod checks;
mod conversations;
mod error_retry;
mod limits;
mod policies;
mod repair;
mod trials;
