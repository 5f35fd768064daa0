//! How one cache turns a value into its key: as it is written, or under `hash_key` as a digest.

use std::hash::Hash;

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use super::encode::{KeyError, encode, with_key};
use super::encoded::{Key, KeyRef};

/// The limit under `hash_key`, where an escaped byte counts once.
const LONGEST_HASHED: usize = 1 << 20;
/// No value encodes to a key that starts with this.
const MARK: &[u8] = b"#sha256-";

#[derive(Clone, Copy)]
pub(crate) struct KeyFormat {
    /// The longest tag, and the longest key that is not hashed.
    pub limit: usize,
    pub is_hashed: bool,
}

impl KeyFormat {
    #[inline]
    pub fn encode<Q: Serialize + Hash + ?Sized>(self, value: &Q) -> Result<Key, KeyError> {
        match self.is_hashed {
            false => encode(value, self.limit),
            true => encode_hashed(value),
        }
    }

    /// The key before any digest is taken. It must not be logged or leave the process.
    pub fn encode_unhashed<Q: Serialize + Hash + ?Sized>(self, value: &Q) -> Result<Key, KeyError> {
        encode(value, if self.is_hashed { 3 * LONGEST_HASHED } else { self.limit })
    }

    /// The key for a result of [`KeyFormat::encode_unhashed`].
    pub fn finish(self, unhashed: Key) -> Key {
        match self.is_hashed {
            false => unhashed,
            true => hashed(unhashed.as_ref()).unwrap_or(Key::UNUSABLE),
        }
    }
}

/// The form that a key has under `hash_key`, in the same partition.
pub(crate) fn digest_of(key: &Key) -> Key {
    let (key, partition) = key.split_partition();
    let digest = hashed(key.as_ref()).unwrap_or(Key::UNUSABLE);
    partition.map(|partition| digest.in_partition(partition)).unwrap_or(digest)
}

pub(crate) fn is_digest(key: KeyRef<'_>) -> bool {
    matches!(key, KeyRef::Text(text) if text.starts_with(MARK))
}

#[inline(never)]
fn encode_hashed<Q: Serialize + Hash + ?Sized>(value: &Q) -> Result<Key, KeyError> {
    // An escaped byte takes three bytes of the encoded key.
    with_key(value, 3 * LONGEST_HASHED, hashed)?
}

#[inline(never)]
fn hashed(key: KeyRef<'_>) -> Result<Key, KeyError> {
    key.with_text(|text| {
        if text.len() > LONGEST_HASHED
            && text.len() - 2 * text.matches('%').count() > LONGEST_HASHED
        {
            return Err(KeyError::TooLong);
        }
        let mut hashed = [0; MARK.len() + 64];
        let (mark, digits) = hashed.split_at_mut(MARK.len());
        mark.copy_from_slice(MARK);
        hex::encode_to_slice(Sha256::digest(text), digits).map_err(|_| KeyError::Unserializable)?;
        Ok(KeyRef::Text(&hashed).to_key())
    })
}
