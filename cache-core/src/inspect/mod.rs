//! Looks at a cache, and changes nothing.

mod explain;
mod explanation;
#[cfg(test)]
mod tests;

pub(crate) use self::explain::Asked;
pub use self::explanation::Explanation;
