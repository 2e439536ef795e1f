//! Reads a response up to the point where the policies should see it.

mod clock;
mod erase;
mod exchange;
mod layer;
mod open;
mod reader;
mod remainder;
mod source;
mod unguided;

pub use self::layer::{ReadReply, ReadReplyLayer};
pub(crate) use self::{
    erase::{Erased, SyncErased},
    exchange::{CallLink, Exchange, Settings, not_ready},
    open::send,
    reader::{Carry, Reader, Step},
    remainder::Remainder,
    unguided::Unguided,
};
