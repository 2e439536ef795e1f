//! The AWS SDK on top of `tower-retry-hook`, as an example of a signer below the layer.

pub mod aws;
