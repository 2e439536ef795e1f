//! The providers' formats and errors.

mod ambiguous_failures;
mod bedrock;
mod classify;
mod dialects;
mod endings;
mod interactions;
mod properties;
mod reports;
