//! Picks the calls that the audit and the profile look at.

mod curve;
mod hot_keys;
mod sampler;

pub(crate) use self::curve::ROOMS;
pub(super) use self::curve::Room;
pub(crate) use self::sampler::Sampler;
