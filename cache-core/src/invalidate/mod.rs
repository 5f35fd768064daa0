//! The way of an invalidation, from its caller to the backend and to this process's caches.
//!
//! One that is not yet delivered is in one of two places. Either a caller has it, in an
//! [`InvalidationGuard`], or it waits in the [`Outbox`].

mod before_init;
mod checks;
mod freeze;
mod guard;
mod holders;
mod notices;
mod open_writes;
mod outbox;
mod sender;
mod table;
#[cfg(test)]
mod tests;
mod transaction;

pub(crate) use self::before_init::missing_init;
pub(crate) use self::freeze::keep_awake;
pub(crate) use self::guard::{InvalidationGuard, Repeats};
pub(crate) use self::holders::Holder;
pub(crate) use self::notices::keep_listening;
pub(crate) use self::outbox::Outbox;
pub(crate) use self::sender::RETRY_INTERVAL;
pub(crate) use self::transaction::Transaction;
