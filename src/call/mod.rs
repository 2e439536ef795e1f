//! The model call: its loop, its hedge, its live body, and the layers that start it.

mod admit;
mod end;
mod hedge;
mod http;
mod keep_alive;
mod layer;
mod live;
mod recovery;
mod run;
mod service;
mod state;
mod unjudged;
mod unread;

pub use self::{
    http::{HttpRetry, HttpRetryLayer},
    layer::ModelRetryLayer,
    service::ModelRetry,
};
use self::{recovery::Recovery, state::Call};
