//! Where an attempt goes, and when.

mod admission;
pub(crate) mod aim;
mod digest;
mod health;
mod moves;
mod schedule;
mod stored;

pub use self::health::{Health, TargetHealth};
pub(crate) use self::{
    admission::{Admission, HedgeBudget},
    digest::{Digest, Evidence, SILENT},
    health::{Claim, Permit, QueueOrder, Rules},
    moves::{CallState, Route},
    schedule::{Patience, Schedule, Step, Wanted},
    stored::StoredAnswers,
};
