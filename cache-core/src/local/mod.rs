//! The local tier: one cache's entries and flights in this process, in shards.
//!
//! A shard has its entries, its flights, its eviction queues and its expiry times under one lock. So
//! a miss locks it twice: to look for a copy and start a flight, and to store and end the flight.
//! No code of the user's runs under that lock.

mod capacity;
mod endings;
mod entries;
mod eviction;
mod expiry;
#[cfg(test)]
mod flight_tests;
mod flights;
mod guards;
mod pressure;
mod profiling;
mod removed;
mod sampling;
mod shards;
mod slot;
mod sweeper;
mod table;
#[cfg(test)]
mod tests;
mod tier;

pub use self::endings::Endings;
pub(crate) use self::flights::FlightTerms;
pub(crate) use self::guards::{FlightGuard, ParkedFlight, Start, Waiter};
pub(crate) use self::sampling::ROOMS;
pub(crate) use self::slot::Slot;
pub(crate) use self::sweeper::Sweeper;
pub(crate) use self::tier::Tier;

/// Whether this build keeps entries in memory. Every build has flights.
pub(crate) const IS_BUILT_IN: bool = cfg!(any(feature = "memory", feature = "moka"));
