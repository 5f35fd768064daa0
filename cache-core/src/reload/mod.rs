//! When a key may be reloaded in the background, and when `refresh_ahead` is to reload it. Nothing
//! here runs a load.

mod backoff;
mod schedule;
#[cfg(test)]
mod tests;

pub(crate) use self::backoff::{Ending, Handover, Reloads, Reservation};
pub(crate) use self::schedule::{Due, Next, Planned, Schedule};
