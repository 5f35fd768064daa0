//! The options that are code: the user's closures over a value, an error or a key.
//!
//! The macro and the builder fill in the same types, which a function, its handle and its batches
//! all read. Only the closures over a key have a second form, which `keyed.rs` explains.

mod abilities;
#[cfg(feature = "testing")]
mod difference;
mod errors;
mod keyed;
mod size;
mod values;

pub use self::abilities::SerdeView;
pub use self::errors::ErrorHooks;
pub(crate) use self::errors::SharedError;
pub(crate) use self::keyed::{Fallback, Hooks, make_error};
pub use self::keyed::{FallbackResult, MakeError};
pub(crate) use self::values::{AnyValueHooks, Verdict};
pub use self::values::{Cacheable, MakeNone, ValueHooks};
