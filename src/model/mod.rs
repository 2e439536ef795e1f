//! Requests to models, their responses, and the reading of one attempt.

mod additions;
mod body;
mod deadline;
mod delivery;
mod error;
mod events;
mod pieces;
pub(crate) mod read;
pub(crate) mod request;
mod response;
mod target;

pub(crate) use self::{
    additions::Additions,
    deadline::Deadline,
    pieces::{NextPiece, Piece, Pieces, View},
    response::Outcome,
};
pub use self::{
    body::ModelBody,
    delivery::{Continuation, Delivery},
    error::ModelError,
    events::EventStream,
    read::{ReadReply, ReadReplyLayer},
    request::ModelRequest,
    response::ModelResponse,
    target::Target,
};
