//! Reads the binlog, and hands its changes to the feed once their commits are visible.
//!
//! An event can arrive before any query sees its commit. A load that began then would read the old
//! row after its change had been applied, and keep it. So changes wait for a **marker**: a write to
//! Seawall's own table that comes after them in the binlog. Commits become visible in the binlog's
//! order, so once the marker is, they are too.
//!
//! ```text
//! a poll:  ask for the binlog's end ─▶ read up to it ─▶ if anything followed has changed:
//!          raise the marker, unless another process has ─▶ read up to that ─▶ apply
//! ```
//!
//! A marker's number is the position of the changes before it, and is the same in every process.

mod batch;
mod cursor;
mod decoder;
mod marker;
mod round;
mod task;

pub(crate) use self::task::Follower;
