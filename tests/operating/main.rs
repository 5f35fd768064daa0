//! What a team meets around its cached functions: isolation in tests, counts, logs, the registry,
//! warming, and the defences at their full size. All of it runs in memory, on a paused clock.

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod audit_runs;
mod audited;
mod defaults;
mod defences;
mod isolation;
mod observing;
mod registry;
mod settings;
mod validation;
