//! The steps of a read. They are the same for every strategy, and for a single call, a batch and a
//! reload.
//!
//! ```text
//! hit            -> the value of a fresh copy                     no allocation, no await
//! begin          -> Ready | Load | Wait | Lead | ReadPrivately    no await
//! wait           -> Ready | Load | Busy | begin again
//! Leader::fetch  -> Ready | Load | Busy
//! ```
//!
//! [`finish`] takes whichever step is next, until there is a [`Read`].

mod accept;
mod answer;
mod begin;
mod caller;
mod fetch;
mod hit;
mod peek;
mod steps;
#[cfg(test)]
pub(crate) mod tests;
mod tracker;
mod wait;

pub(crate) use self::accept::Accept;
pub(crate) use self::answer::{Answer, Retry};
pub(crate) use self::begin::{Next, Read, begin};
pub(crate) use self::caller::Caller;
pub(crate) use self::hit::look_up;
pub(crate) use self::peek::{peek, read_after_refresh};
pub(crate) use self::steps::{finish, read};
pub(crate) use self::tracker::add_late_tag;
pub(crate) use self::wait::OnBusy;
