//! The task that polls the log of changes, on a connection of its own, and hands them to the feed.

mod latest;
mod log;
mod snapshot;
mod task;
mod upkeep;

pub(crate) use self::latest::Latest;
pub(crate) use self::task::Follower;
