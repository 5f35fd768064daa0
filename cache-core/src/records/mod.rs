//! One cache's entries in the backend: what a record says, and whether it may be served or stored.

pub(crate) mod bloom;
mod check;
pub(crate) mod convert;
mod fetch;
mod lease;
mod put;
pub(crate) mod signature;
mod store;
#[cfg(test)]
mod tests;
mod tokens;
mod validate;

pub(crate) use self::check::SharedChecks;
pub(crate) use self::fetch::{Claimed, Fetch};
pub(crate) use self::lease::LeaseGuard;
pub(crate) use self::put::put;
pub(crate) use self::store::{SharedValidation, Stored};
pub(crate) use self::tokens::take_before_load;
