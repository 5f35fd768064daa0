//! Drives the steps of `read` and `load` for one key, for a batch, in the background, and for a write.
//! Only this code knows the types of users' functions.
//!
//! The drivers differ in what their own failed load gives: a single call returns the stale value or
//! the error, a batch returns the error, and a reload backs off.
#![allow(missing_docs)]

pub mod audited;
pub mod background;
pub mod batch;
mod detached;
pub mod key_check;
mod reload;
pub mod shape;
pub mod single;
#[cfg(test)]
mod tests;
pub(crate) mod write;
