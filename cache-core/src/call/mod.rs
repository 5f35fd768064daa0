//! One call, from the local tier to the body and back. Only this module puts the parts together.
//!
//! `read.rs` holds the decision of a read. `single.rs`, `batch.rs` and `background.rs` drive its
//! steps for one key, for many, and in a task. `write.rs` has invalidations and `put`.
#![allow(missing_docs)]

mod attempt;
mod background;
pub mod batch;
pub(crate) mod bloom;
mod context;
pub(crate) mod engine;
pub(crate) mod failed;
mod fetch;
mod lifetimes;
pub mod outcome;
pub(crate) mod read;
pub(crate) mod report;
pub(crate) mod request;
pub mod shape;
pub mod single;
pub(crate) mod write;
