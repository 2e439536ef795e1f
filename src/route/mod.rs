//! Where an attempt goes, and when.

mod admission;
mod aim;
mod budget;
mod health;
mod moves;
mod rules;
mod schedule;
mod setback;
mod stored;

pub use self::health::{Health, TargetHealth};
pub(crate) use self::{
    admission::Admission,
    budget::HedgeBudget,
    health::{Claim, Evidence, Permit, QueueOrder, Rules},
    moves::Route,
    schedule::{Schedule, Setback, Step, Wanted},
    setback::{SILENT, is_a_clients_retry},
    stored::StoredAnswers,
};
