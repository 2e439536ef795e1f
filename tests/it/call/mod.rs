//! The loop of a model call, and its layers.

mod exit;
mod hedge;
mod http_layer;
mod keep_alive;
mod not_http;
mod order;
mod rejoin;
mod restart;
mod resume;
mod seam;
mod side_effects;
mod stacks;
mod stall_layer;
mod tower_contract;
pub mod traces;
mod transparency;
