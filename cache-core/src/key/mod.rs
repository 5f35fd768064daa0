//! Keys: the text that a function's arguments encode to.

mod borrowed;
mod digest;
mod encode;
mod encoded;
mod format;
mod part;
mod shape;
mod signature;
#[cfg(test)]
mod tests;

pub use borrowed::AsKey;
pub(crate) use digest::{Digest, Digester, hash_of, is_standard};
pub(crate) use encode::{KeyError, encode, starts_with_version, with_key};
pub(crate) use encoded::{Key, KeyRef};
pub(crate) use format::{KeyFormat, digest_of, is_digest};
pub(crate) use shape::{Given, KeyShape};
pub(crate) use signature::{FunctionId, Signature, Signer};
