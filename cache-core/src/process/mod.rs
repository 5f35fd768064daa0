//! What all caches of one process share: settings, the backend, sources and the outbox.

mod current;
mod state;

#[cfg(feature = "testing")]
pub(crate) use self::current::isolation;
pub(crate) use self::current::{inside, install, is_isolating, shutdown};
pub(crate) use self::state::Process;
