//! Follows a database's changes. It knows no SQL, and does no I/O.
//!
//! A crate for one database polls it, and hands what it finds to a **feed**. Local entries watch
//! their rows as they do any other source, and so are dropped exactly. A record from the backend
//! carries its rows and a **stamp**, and is checked against the feed's **history** of changes.
#![allow(missing_docs)]

mod counts;
mod feed;
mod feeds;
mod history;
mod polls;
mod records;
#[cfg(test)]
mod tests;

pub use self::counts::{DatabaseStats, Followed};
pub use self::feed::{Change, Feed, FeedOptions};
#[cfg(feature = "metrics")]
pub(crate) use self::feeds::all;
pub(crate) use self::feeds::{has_any, register, sync_all};
pub use self::feeds::{sync, sync_after_write};
pub use self::polls::{Depth, Poll, Unheard};
pub(crate) use self::records::{check_rows, describe_rows, list_rows};
