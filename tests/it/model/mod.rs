//! Requests, responses, and how an attempt is read.

mod clocks;
mod limits;
mod plain_data;
mod request;
mod turns;
mod types;
