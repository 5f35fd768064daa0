//! The task that polls the log of changes, on a connection of its own, and hands them to the feed.

mod log;
mod snapshot;
mod task;

pub(crate) use self::task::{Follower, Latest};
