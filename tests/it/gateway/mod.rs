//! The gateway.

mod calls;
mod clients;
mod guards;
#[cfg(unix)]
mod intercept;
#[cfg(unix)]
mod load;
mod program;
#[cfg(feature = "redis")]
mod replicas;
#[cfg(unix)]
mod run;
