//! Keys: the text that a function's arguments encode to.

mod borrowed;
mod encode;
mod encoded;
#[cfg(test)]
mod tests;

pub use borrowed::AsKey;
pub(crate) use encode::{KeyError, encode, starts_with_version, with_key};
pub(crate) use encoded::{Key, KeyRef};
