//! What encloses a call: loads, a transaction, and futures such as `refresh` and `observe`.

mod carried;
mod observer;
mod stack;
#[cfg(test)]
mod tests;
pub(crate) mod warming;

pub(crate) use self::carried::{Carried, Enclosing};
pub use self::observer::{Observation, Status};
pub(crate) use self::observer::{Observed, Observer};
pub(crate) use self::stack::{
    Context, Control, EnclosingLoad, Frame, KeyHashes, Load, LoadFacts, current, enclosing_load,
    forbids_stores, is_in_own_transaction, is_inside_any, is_inside_load_of, is_loading, is_plain,
    observer, transaction,
};
