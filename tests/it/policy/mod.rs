//! The ready-made policies.

mod agent;
mod conversations;
mod error_retry;
mod limits;
mod policies;
mod repair;
mod repair_steps;
mod unreadable_answers;
