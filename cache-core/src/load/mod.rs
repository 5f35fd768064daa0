//! The steps of a load. Each consumes the one before, and all serve one key or many.
//!
//! ```text
//! admit([LoadGuard])   -> Admitted | Refused
//! Admitted::start      -> Running, which polls the body
//! Running::finish      -> Loaded | Failed
//! Loaded::with_value   -> Uncommitted
//! Uncommitted::commit  -> Committed
//! ```

mod admit;
mod commit;
mod guard;
mod refresh;
mod run;
#[cfg(test)]
mod tests;

pub(crate) use self::admit::{Admitted, Many, One, admit, admit_at_once};
pub(crate) use self::commit::{AT_ONCE, Committed};
pub(crate) use self::guard::{KeyLoad, LoadGuard, ParkedLoad, Purpose, Surroundings};
pub(crate) use self::run::Failed;
