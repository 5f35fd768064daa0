//! Which entry goes when the local tier is full. This is all that the features `memory` and
//! `moka` differ in.

mod contract;
#[cfg(any(test, not(feature = "moka")))]
mod ghosts;
#[cfg(feature = "moka")]
mod moka;
#[cfg(any(test, not(feature = "moka")))]
mod s3_fifo;

pub(super) use self::contract::Eviction;
#[cfg(feature = "moka")]
pub(super) use self::moka::Moka;
#[cfg(any(test, not(feature = "moka")))]
pub(super) use self::s3_fifo::S3Fifo;

#[cfg(feature = "moka")]
pub(super) type Chosen = Moka;
#[cfg(not(feature = "moka"))]
pub(super) type Chosen = S3Fifo;
