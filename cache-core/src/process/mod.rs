//! What all caches of one process share: settings, the backend, tags and the route of an
//! invalidation.

mod before_init;
mod current;
mod holders;
mod holds;
mod invalidation;
mod notices;
mod repeats;
mod state;
mod writes;

pub(crate) use self::before_init::missing_init;
#[cfg(feature = "testing")]
pub(crate) use self::current::isolation;
pub(crate) use self::current::{inside, install, is_isolating, shutdown};
pub(crate) use self::holders::Holder;
pub(crate) use self::invalidation::Unsent;
pub(crate) use self::state::Process;
pub(crate) use self::writes::Write;
