//! The integration tests, in one binary so that they link once.

mod agent;
mod bedrock;
mod checks;
mod classify;
mod clients;
mod clocks;
mod config;
mod conversations;
mod dialects;
mod doubt;
mod endings;
mod error_retry;
mod examples;
mod fallback;
mod gateway;
mod gateway_clients;
#[cfg(unix)]
mod gateway_load;
#[cfg(unix)]
mod gateway_run;
mod health;
mod health_waits;
mod health_worlds;
mod hedge;
mod hook;
mod http_layer;
mod interactions;
mod keep_alive;
mod layout;
mod limits;
mod network;
mod observe;
mod patience;
mod policies;
mod progress;
mod properties;
mod rejoin;
mod released;
mod repair;
#[cfg(feature = "redis")]
mod replicas;
mod reports;
mod request;
mod restart;
mod resume;
mod route;
mod seam;
mod simulation;
mod soak;
mod stall;
mod support;
mod tower_contract;
mod traces;
mod turns;
mod types;
