//! Settings, and their one resolved form.

mod fallback;
mod format;
mod keys;
mod layers;
mod resolved;
mod rule;
mod value;

pub use self::keys::Config;
use self::{fallback::Fallback, rule::Rule};
pub(crate) use self::{
    keys::with_keys,
    resolved::{ModelChain, Resolved, Setup},
};
