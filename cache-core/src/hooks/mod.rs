//! The options that are code: the user's closures over a value, an error or a key.
//!
//! The macro and the builder fill in the same types, and every way to call a cache reads them.

mod errors;
mod keyed;
mod size;
mod values;

pub use self::errors::ErrorHooks;
pub(crate) use self::errors::SharedError;
pub use self::keyed::FallbackResult;
pub(crate) use self::keyed::Hooks;
pub(crate) use self::values::{AnyValueHooks, Verdict};
pub use self::values::{Cacheable, ValueHooks};
