//! A random workload that records its history, and a checker of that history. The simulation and
//! the soak differ only in what they run it on.
#![allow(missing_docs)]

mod caches;
mod checker;
mod client;
mod derived;
mod history;
mod policies;
mod reads;
mod unseen_commits;
mod workload;
mod writes;

pub use caches::{CACHES, ROWS, pending_invalidations, versioned};
pub use checker::{Bounds, Coverage, check};
pub use client::{Client, Mix, Surroundings};
pub use history::{Event, Span};
