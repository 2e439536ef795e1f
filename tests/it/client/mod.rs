//! The HTTP clients.

mod clients;
mod network;
