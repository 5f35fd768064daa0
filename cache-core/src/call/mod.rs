//! One call, from the local tier to the body and back. Only this module puts the parts together.
//!
//! `read.rs` holds the decision of a read, and `answer.rs` and `load.rs` the two ways on from there.
//! `single.rs`, `batch.rs` and `background.rs` drive those steps for one key, for many, and in a task.
//! `detached.rs` runs a load that may outlast its caller. `write.rs` has invalidations and `put`.
//! `context.rs` knows what a call is inside, and `tracker.rs` and `vouch.rs` make an entry follow its
//! dependencies.
#![allow(missing_docs)]

pub(crate) mod answer;
mod attempt;
mod background;
pub mod batch;
pub(crate) mod bloom;
pub mod caller;
pub(crate) mod carried;
pub(crate) mod context;
mod detached;
mod digests;
pub(crate) mod engine;
pub(crate) mod explain;
pub(crate) mod explanation;
pub(crate) mod failed;
mod fetch;
mod grant;
mod holder;
mod late_link;
mod lead;
mod leading;
mod lifetimes;
mod load;
pub(crate) mod observer;
mod outage;
pub mod outcome;
mod partition;
mod patience;
mod private;
pub(crate) mod read;
pub mod recheck;
mod record;
mod refresh;
pub(crate) mod report;
pub(crate) mod request;
pub mod shape;
mod signature;
pub mod single;
mod standing;
mod store;
pub(crate) mod subject;
mod tags;
pub(crate) mod tracker;
mod usage;
mod vouch;
pub(crate) mod want;
pub(crate) mod write;
