//! The local tier: one cache's entries and flights in this process, in shards.
//!
//! A shard has its entries, its flights, its eviction queues and its expiry times under one lock. So
//! a miss locks it twice: to look for a copy and start a flight, and to store and end the flight.
//! No code of the user's runs under that lock.

mod budget;
mod eviction;
mod expiry;
#[cfg(test)]
mod flight_tests;
mod flights;
mod guards;
mod removed;
mod shards;
mod sweeper;
mod table;
#[cfg(test)]
mod tests;
mod tier;

pub(crate) use self::flights::FlightTerms;
pub(crate) use self::guards::{FlightGuard, ParkedFlight, Start, Waiter};
pub(crate) use self::sweeper::Sweeper;
pub(crate) use self::tier::{Slot, Tier};

/// Whether this build keeps entries in memory. Every build has flights.
pub(crate) const IS_BUILT_IN: bool = cfg!(any(feature = "memory", feature = "moka"));
