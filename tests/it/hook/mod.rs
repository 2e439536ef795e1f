//! The plain layers.

mod chain;
mod observe;
mod progress;
mod stall;
