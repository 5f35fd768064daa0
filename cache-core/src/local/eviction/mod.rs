//! Which entry goes when the local tier is full. This is all that the features `memory` and
//! `moka` differ in.

#[cfg(any(test, not(feature = "moka")))]
mod built_in;
mod contract;
#[cfg(any(test, not(feature = "moka")))]
mod ghosts;
#[cfg(feature = "moka")]
mod moka;
#[cfg(any(test, not(feature = "moka")))]
mod queues;

#[cfg(any(test, not(feature = "moka")))]
pub(super) use self::built_in::BuiltIn;
pub(super) use self::contract::{Eviction, InShard};
#[cfg(feature = "moka")]
pub(super) use self::moka::Moka;

#[cfg(feature = "moka")]
pub(super) type Chosen = Moka;
#[cfg(not(feature = "moka"))]
pub(super) type Chosen = BuiltIn;
