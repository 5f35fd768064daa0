//! The options of [Seawall](https://docs.rs/seawall). Depend on `seawall`, not on this crate.
//!
//! It is a crate of its own so that the macros can apply, at compile time, the very rules that the
//! builder applies at run time.

mod bloom;
mod breaker;
mod duration;
mod options;
mod policy;
mod share;
mod size;
mod strategy;
mod validation;

pub use bloom::Bloom;
pub use breaker::Breaker;
pub use duration::parse_duration;
pub use options::{CodecKind, Options};
pub use policy::Policy;
pub use share::parse_share;
pub use size::parse_size;
pub use strategy::{Plan, Strategy};
pub use validation::{Blame, Problem, is_valid_name};
