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

mod additions;
mod body;
mod deadline;
mod delivery;
mod error;
mod events;
mod meter;
mod pieces;
pub(crate) mod read;
pub(crate) mod request;
mod response;
mod target;

pub(crate) use self::{
    additions::{Additions, Allowed},
    deadline::Deadline,
    meter::{Copies, Counted},
    pieces::{NextPiece, Piece, Pieces, View},
    response::Outcome,
};
pub use self::{
    body::ModelBody,
    delivery::{Continuation, Delivery},
    error::ModelError,
    events::EventStream,
    meter::MemoryMeter,
    request::ModelRequest,
    response::ModelResponse,
    target::Target,
};
pub use crate::{
    base::usage::Usage,
    wire::{Dialect, EditError, ErrorKind, Event, FinishReason, Message, Reply, Role, ToolCall},
};
