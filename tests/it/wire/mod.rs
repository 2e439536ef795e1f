//! The providers' formats and errors.

mod bedrock;
mod classify;
mod dialects;
mod doubt;
mod endings;
mod interactions;
mod properties;
mod reports;
