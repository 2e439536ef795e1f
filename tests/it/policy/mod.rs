//! The ready-made policies.

mod agent;
mod conversations;
mod error_retry;
mod judges;
mod limits;
mod policies;
mod repair;
mod repair_steps;
