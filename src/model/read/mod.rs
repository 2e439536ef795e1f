//! Reads one attempt.

mod allowance;
mod erase;
mod exchange;
mod layer;
pub(crate) mod naming;
mod open;
mod reader;
mod remainder;
mod settings;
mod single_attempt;
mod source;

pub use self::layer::{ReadReply, ReadReplyLayer};
pub(crate) use self::{
    erase::{Erased, SyncErased},
    exchange::{Exchange, FirstHead},
    open::{Progress, Received, Running, send},
    reader::{Carry, Reader},
    remainder::Remainder,
    settings::{ReadSettings, Rule},
};
