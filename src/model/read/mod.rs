//! Reads one attempt.

mod allowance;
mod erase;
mod exchange;
mod form;
pub(crate) mod naming;
mod open;
mod reader;
mod remainder;
mod settings;
mod source;

pub(crate) use self::{
    erase::{Erased, SyncErased},
    exchange::{Exchange, FirstHead},
    form::ModelAnswer,
    open::{Progress, Received, Running, send},
    reader::{Carry, Reader},
    remainder::Remainder,
    settings::{Form, ReadSettings, Rule},
};
