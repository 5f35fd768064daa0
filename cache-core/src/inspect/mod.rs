//! Looks at a cache, and changes nothing.

mod explain;
mod explanation;
mod profile;
#[cfg(test)]
mod tests;

pub(crate) use self::explain::{Asked, list_dependencies};
pub use self::explanation::Explanation;
pub(crate) use self::profile::profile;
pub use self::profile::{CurvePoint, HotKey, Profile};
