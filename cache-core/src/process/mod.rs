//! What all caches of one process share: settings, the backend, tags and the route of an
//! invalidation.

mod current;
mod holders;
mod invalidation;
mod notices;
mod repeats;
mod state;
mod writes;

#[cfg(feature = "testing")]
pub(crate) use self::current::isolation;
pub(crate) use self::current::{install, is_isolating};
pub(crate) use self::holders::Holder;
pub(crate) use self::invalidation::Unsent;
pub(crate) use self::state::Process;
pub(crate) use self::writes::Write;
