//! Settings, from code, a file or the environment.
//!
//! ```
//! use tower::Layer;
//! use tower_retry_hook::{Config, ModelRetryLayer, client::hyper_client};
//!
//! let config = Config::new().max_retries(3).merge(&Config::from_env()?);
//! let model = ModelRetryLayer::new().config(&config)?.layer(hyper_client());
//! # Ok::<_, tower::BoxError>(())
//! ```

mod fallback;
mod format;
mod keys;
mod layers;
mod resolved;
mod rule;
mod value;

use self::rule::Rule;
pub use self::{
    fallback::Fallback,
    keys::{Config, Setting, Values},
};
pub(crate) use self::{
    keys::with_keys,
    resolved::{ModelChain, Resolved, Setup},
};
pub use crate::base::setting::ConfigError;
