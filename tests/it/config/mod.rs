//! Settings.

mod released;
mod settings;
