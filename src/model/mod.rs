//! Requests to models, and their responses as a whole reply, as events or as bytes.
//!
//! ```
//! use futures::TryStreamExt;
//! use tower_retry_hook::{Event, ModelError, ModelResponse};
//!
//! async fn print(response: ModelResponse) -> Result<(), ModelError> {
//!     let mut events = response.into_events();
//!     while let Some(event) = events.try_next().await? {
//!         if let Event::Text(text) = event {
//!             print!("{text}");
//!         }
//!     }
//!     Ok(())
//! }
//! ```

mod body;
mod delivery;
mod error;
mod meter;
mod pieces;
pub(crate) mod read;
pub(crate) mod request;
mod response;
mod serialize;
mod target;

pub use self::{
    body::ModelBody,
    delivery::{Continuation, Delivery},
    error::ModelError,
    meter::MemoryMeter,
    request::ModelRequest,
    response::{Candidate, EventStream, ModelResponse},
    target::Target,
};
pub(crate) use self::{
    body::{Additions, Allowed},
    meter::{Copies, Counted},
    pieces::{NextPiece, Piece, Pieces, View},
    read::Deadline,
    response::{Outcome, failure_of},
};
pub use crate::{
    base::usage::Usage,
    wire::{Dialect, EditError, ErrorKind, Event, FinishReason, Message, Reply, Role, ToolCall},
};
