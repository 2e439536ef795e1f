//! Mends a conversation for one target that has refused it.
//!
//! A refusal costs nothing, so the provider is asked and its words are hardly read: each step of a
//! ladder is tried in turn. [`Repairs`] says what to do, and leaves the conversation itself alone. So
//! another target gets it whole, and this one gets the same earlier turns in every later call.

mod apply;
mod conversation;
mod ladder;
mod pieces;

pub(super) use self::pieces::thinking_in;
pub(crate) use self::{apply::Repairs, conversation::Conversation, ladder::Permitted};
