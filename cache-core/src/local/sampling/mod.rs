//! Picks the calls that the audit and the profile look at. While both are off, a hit reads one flag.

mod curve;
mod hot_keys;
mod sampler;

pub(crate) use self::curve::ROOMS;
pub(super) use self::curve::Room;
pub(crate) use self::sampler::Sampler;
