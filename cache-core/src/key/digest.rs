//! Tells apart the arguments that encode to one key, as with a field that serde skips.

use std::any::type_name;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use sha2::{Digest as _, Sha256};
use xxhash_rust::xxh64::{Xxh64, xxh64};

use super::format::KeyFormat;
use crate::rows::{is_database_type, paths_in};

/// Makes the digests of one function's keys. Every process must make the same ones.
#[derive(Clone, Default)]
pub(crate) struct Digester {
    /// Set where several implementors or instantiations may share the cache's name.
    implementor: Option<u64>,
    is_standard: OnceLock<bool>,
}

/// Both fields are `None` if the encoded key alone identifies the arguments.
#[derive(Clone, Copy, Default)]
pub(crate) struct Digest {
    pub hash: Option<u64>,
    implementor: Option<u64>,
}

impl Digest {
    #[inline]
    pub fn value(self) -> Option<u64> {
        let both = self.hash.zip(self.implementor).map(|(hash, implementor)| hash ^ implementor);
        both.or(self.hash).or(self.implementor)
    }
}

impl Digester {
    pub fn of_implementor(path: &str) -> Self {
        Self { implementor: Some(xxh64(path.as_bytes(), 0)), ..Self::default() }
    }

    pub fn add_type(&mut self, name: &str) {
        let owned = name.replace("&mut ", "").replace('&', "");
        self.implementor = Some(xxh64(owned.as_bytes(), self.implementor.unwrap_or_default()));
    }

    #[inline]
    pub fn digest<Q: Hash + ?Sized>(&self, key: &Q, format: KeyFormat) -> Digest {
        let is_standard = *self.is_standard.get_or_init(|| is_standard(type_name::<Q>()));
        Digest { hash: (!is_standard).then(|| hash_of(key, format)), implementor: self.implementor }
    }
}

pub(crate) fn hash_of<Q: Hash + ?Sized>(key: &Q, format: KeyFormat) -> u64 {
    fn with<Q: Hash + ?Sized>(key: &Q, mut hasher: impl Hasher) -> u64 {
        key.hash(&mut hasher);
        hasher.finish()
    }
    if format.is_hashed { with(key, OneWay::default()) } else { with(key, Xxh64::new(0)) }
}

/// The hasher under `hash_key`. A digest goes to the backend, and a short key could be recovered
/// from its XXH64.
#[derive(Default)]
struct OneWay(Sha256);

impl Hasher for OneWay {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finalize().first_chunk().copied().map_or(0, u64::from_be_bytes)
    }
}

/// Whether a type is made only of the standard library's and Seawall's, which hide nothing from serde.
pub(crate) fn is_standard(type_name: &str) -> bool {
    let is_std = |path: &str| ["core::", "alloc::", "std::"].iter().any(|it| path.starts_with(it));
    paths_in(type_name).all(|path| is_std(path) || is_database_type(path))
}
