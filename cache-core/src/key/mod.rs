//! Keys: the text that a function's arguments encode to.

mod borrowed;
mod encode;
mod encoded;
#[cfg(test)]
mod tests;

pub use borrowed::AsKey;
pub(crate) use encode::{KeyError, encode, starts_with_version, with_key};
pub(crate) use encoded::{Key, KeyRef};

/// Whether `name` can stand between colons in a key: as a cache's name or as the namespace.
pub(crate) fn is_valid_name(name: &str) -> bool {
    let reserved = |c: char| ":#{}".contains(c) || c.is_whitespace() || c.is_control();
    !name.is_empty() && !name.contains(reserved)
}
