//! Requests, responses, and how an attempt is read.

mod clocks;
mod limits;
mod request;
mod turns;
mod types;
