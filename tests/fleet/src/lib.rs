//! A random workload that records its history, and a checker of that history. The simulation and
//! the soak differ only in what they run it on.
#![allow(missing_docs)]

mod caches;
mod checker;
mod history;
mod workload;

pub use caches::{CACHES, ROWS, pending_invalidations};
pub use checker::{Bounds, Coverage, check};
pub use history::{Event, Span};
pub use workload::{Client, Mix, Surroundings};
