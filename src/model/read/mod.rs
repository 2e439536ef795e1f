//! Reads one attempt.

mod erase;
mod exchange;
mod form;
mod open;
mod reader;
mod remainder;
mod source;
pub(crate) mod spans;

pub(crate) use self::{
    erase::{Erased, SyncErased},
    exchange::{
        Below, Deadline, Exchange, FirstHead, Form, Lease, OnId, ReadSettings, Rule, Silence,
    },
    form::ModelAnswer,
    open::{Progress, read_answer, send},
    reader::{Carry, Reader},
    remainder::Remainder,
};
