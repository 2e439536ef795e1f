//! The integration tests, grouped as the source is, in one binary so that they link once.

mod call;
mod client;
mod config;
mod examples;
#[cfg(feature = "gateway")]
mod gateway;
mod hook;
mod layout;
mod model;
mod policy;
mod route;
mod soak;
mod support;
mod wire;
