//! What encloses a call: loads, a transaction, and futures such as `refresh` and `observe`.

mod audit_notes;
mod carried;
mod observer;
#[cfg_attr(not(feature = "databases"), allow(dead_code))]
mod sessions;
mod stack;
#[cfg(test)]
mod tests;
pub(crate) mod warming;

pub(crate) use self::audit_notes::{AuditNotes, yield_to_audit};
pub(crate) use self::carried::{Carried, Enclosing};
pub use self::observer::{Observation, Status};
pub(crate) use self::observer::{Observed, Observer};
#[cfg(feature = "databases")]
pub use self::sessions::PrivateSession;
pub(crate) use self::sessions::has_private_session;
pub(crate) use self::stack::{
    Context, Control, EnclosingLoad, Frame, KeyHashes, Load, LoadFacts, audit, current,
    enclosing_load, forbids_stores, is_in_own_transaction, is_inside_any, is_inside_load_of,
    is_loading, is_plain, observer, transaction,
};
#[cfg(feature = "databases")]
pub(crate) use self::stack::{inputs_of_all_loads, inputs_of_innermost_load};
