//! The gateway.

mod calls;
mod check;
mod clients;
mod guards;
mod inject;
#[cfg(unix)]
mod intercept;
#[cfg(unix)]
mod load;
mod monitoring;
mod options;
mod program;
#[cfg(feature = "redis")]
mod replicas;
#[cfg(unix)]
mod run;
