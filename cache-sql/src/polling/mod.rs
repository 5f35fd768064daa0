//! The task that asks a database for its changes, on a connection of its own.
#![allow(missing_docs)]

mod connection;
mod subscription;
mod task;

pub use self::connection::{
    LONGEST_ROUND_TRIP, OwnConnection, in_time, limited_to, options_for_one,
};
pub use self::subscription::{FeedLimits, Subscription};
pub use self::task::Poller;
pub(crate) use self::task::run;
