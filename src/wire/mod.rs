//! Bytes to events and back. No I/O and no clock.

mod answer;
pub(crate) mod as_chat;
pub(crate) mod classify;
mod dialect;
pub(crate) mod edit;
mod event;
mod framing;
mod json;
mod late_error;
mod message;
pub(crate) mod model_in_url;
mod own_events;
mod parser;
pub(crate) mod repair;
mod reply;
pub(crate) mod request;
pub(crate) mod shorten;
mod splice;
pub(crate) mod stored;
mod tools;
mod turn_kind;
pub(crate) mod url;
mod words;

pub(crate) use self::{
    answer::Answer,
    classify::Failure,
    dialect::{Background, Offer},
    own_events::OwnEvents,
    parser::{Ending, Parser, ParserBuffers, reply_with_turn},
    reply::Facts,
    splice::{AFTER_QUOTE, Splicer},
};
pub use self::{
    classify::ErrorKind,
    dialect::Dialect,
    edit::EditError,
    event::{Event, FinishReason, Role, ToolCall},
    message::Message,
    reply::Reply,
};
