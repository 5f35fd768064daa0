//! What the macros' expansions call. None of it is public API.
#![allow(missing_docs, clippy::new_without_default)]

mod arguments;
mod invalidation;
mod probe;
mod site;

pub use arguments::*;
pub use invalidation::Invalidation;
pub use inventory;
pub use probe::*;
pub use site::{Handle, Site};

pub use crate::call::Function;
pub use crate::call::batch::BatchStep;
pub use crate::call::rules::Rules;
pub use crate::call::shape::{Plain, Returns, Shape};
pub use crate::call::single::Step;
pub use crate::catalog::{Declared, Origin};
pub use cache_policy::Options;

/// Imported by every expansion, for the methods that apply where the inherent ones don't.
pub mod fallbacks {
    pub use super::arguments::{ByReference as _, NotKey as _};
    pub use super::probe::{NotClone as _, NotOption as _, NotResult as _, NotSend as _};
    pub use crate::call::shape::Shape as _;
}

/// The fallback of a function that has none.
pub const NO_FALLBACK: Option<fn(crate::Refusal) -> std::convert::Infallible> = None;

/// The fallback of a function that has one, which it evaluates itself.
pub const OWN_FALLBACK: Option<fn(crate::Refusal) -> crate::Refusal> = Some(|refusal| refusal);
