//! Where an attempt goes, and when.

mod fallback;
mod health;
mod health_waits;
mod health_worlds;
mod moves;
mod patience;
mod schedule;
mod simulation;
mod stored;
