//! Where an attempt goes, and when.

mod admission;
mod aim;
mod budget;
mod health;
mod moves;
mod rules;

pub use self::health::{Health, TargetHealth};
pub(crate) use self::{
    admission::Admission,
    budget::HedgeBudget,
    health::{Claim, Evidence, Permit, QueueOrder, Rules},
    moves::{Cause, Route},
};
