//! How values become the bytes that a backend stores.

pub(crate) mod compression;
mod error;
mod extras;
mod fields;
mod fingerprint;
mod omissions;
mod reserve;

use serde::Serialize;
use serde::de::{DeserializeOwned, Deserializer, Visitor};

pub use self::error::CodecError;
pub(crate) use self::extras::{Extras, ListId, Listed, Origin, Signed};
pub(crate) use self::fingerprint::looks_equal;
pub(crate) use self::reserve::Reserve;

/// A format of your own for a cache's values, such as Protobuf.
///
/// `V` is the function's return type without its `Result`, so it includes the `Option`. Decoding
/// must give back the value that was encoded; return an error for one that it would not.
pub trait Codec<V>: 'static {
    /// Turns a value into bytes.
    fn encode(value: &V) -> Result<Vec<u8>, CodecError>;

    /// Reads bytes that may have been written by anyone.
    fn decode(bytes: &[u8]) -> Result<V, CodecError>;
}

/// What the built-in formats need of a value.
#[diagnostic::on_unimplemented(
    message = "a cached value needs serde, and `{Self}` lacks it",
    label = "derive `serde::Serialize` and `serde::Deserialize` for it, or add `local_only`",
    note = "every build asks for serde, one without Redis too, so that turning on the feature `redis` breaks no code",
    note = "with the builder, `build_local()` and `Cache::local()` need no serde"
)]
pub trait Storable: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<V: Serialize + DeserializeOwned> Storable for V {}

/// What a value needs to go to Redis.
#[diagnostic::on_unimplemented(
    message = "with the feature `redis`, a cached value needs `PartialEq`, and `{Self}` lacks it",
    label = "derive `PartialEq` for it, or add `local_only`",
    note = "Seawall compares a value with its decoded copy, so that a field that serde skips never comes back changed",
    note = "with the builder, `build_local()` and `Cache::local()` need no `PartialEq`"
)]
pub trait Comparable {
    #[doc(hidden)]
    const EQUALS: Option<fn(&Self, &Self) -> bool>;
}

#[cfg(feature = "redis")]
#[diagnostic::do_not_recommend]
impl<V: PartialEq> Comparable for V {
    const EQUALS: Option<Equals<V>> = Some(V::eq);
}

#[cfg(not(feature = "redis"))]
impl<V> Comparable for V {
    const EQUALS: Option<Equals<V>> = None;
}

/// A type's own `PartialEq`.
pub(crate) type Equals<V> = fn(&V, &V) -> bool;

type Check<A, B> = fn(&A, &B) -> serde_json::Result<bool>;

/// A codec as function pointers. `is_some` tells the decoder what the entry's header knows: that
/// the value is an `Option`, and not `None`.
pub(crate) struct Format<V> {
    pub name: &'static str,
    encode: fn(&V) -> Result<Vec<u8>, CodecError>,
    decode: fn(&[u8], is_some: bool) -> Result<V, CodecError>,
    /// Compares all that two values show to serde.
    looks_equal: Option<Check<V, V>>,
    /// Whether the bytes had every field of the value that they were decoded into.
    has_all_fields: Option<Check<[u8], V>>,
    /// A digest of the fields that a value leaves out of its encoding.
    pub omissions: fn(&V) -> u64,
}

impl<V> Format<V> {
    pub fn json() -> Self
    where
        V: Storable,
    {
        Self {
            name: "json",
            encode: |value| serde_json::to_vec(value).map_err(CodecError::new),
            decode: from_json,
            looks_equal: Some(fingerprint::looks_equal),
            has_all_fields: Some(fields::has_all),
            omissions: omissions::digest,
        }
    }

    #[cfg(feature = "bincode")]
    pub fn bincode() -> Self
    where
        V: Storable,
    {
        Self {
            name: "bincode",
            encode: |value| bincode::serde::encode_to_vec(value, BINCODE).map_err(CodecError::new),
            decode: |bytes, _| from_bincode(bytes),
            looks_equal: Some(fingerprint::looks_equal),
            has_all_fields: None,
            omissions: |_| 0,
        }
    }

    pub fn custom<C: Codec<V>>() -> Self {
        Self {
            name: "custom",
            encode: C::encode,
            decode: |bytes, _| C::decode(bytes),
            looks_equal: None,
            has_all_fields: None,
            omissions: |_| 0,
        }
    }

    /// Fails for a value that would come back different, as far as serde and `equals` can tell.
    pub fn encode(
        &self,
        value: &V,
        is_some: bool,
        equals: Option<Equals<V>>,
    ) -> Result<Vec<u8>, CodecError> {
        let bytes = (self.encode)(value)?;
        if self.looks_equal.is_none() && equals.is_none() {
            return Ok(bytes);
        }
        let decoded = (self.decode)(&bytes, is_some)?;
        // A value with a NaN in it isn't even equal to itself.
        let is_equal = equals.is_none_or(|equals| equals(value, &decoded) || !equals(value, value));
        let looks_equal = self.looks_equal.map_or(Ok(true), |compare| compare(value, &decoded));
        if is_equal && looks_equal.map_err(CodecError::new)? {
            Ok(bytes)
        } else {
            Err(CodecError::Lossy)
        }
    }

    pub fn decode(&self, bytes: &[u8], is_some: bool) -> Result<V, CodecError> {
        let value = (self.decode)(bytes, is_some)?;
        match self.has_all_fields.map_or(Ok(true), |has_all| has_all(bytes, &value)) {
            Ok(true) => Ok(value),
            Ok(false) => Err(CodecError::Lossy),
            Err(error) => Err(CodecError::new(error)),
        }
    }
}

fn from_json<V: DeserializeOwned>(bytes: &[u8], is_some: bool) -> Result<V, CodecError> {
    match bytes {
        // JSON writes `Some(None)` and `Some(())` as it writes `None`.
        b"null" if is_some => V::deserialize(Forced::SomeNull),
        _ => serde_json::from_slice(bytes),
    }
    .map_err(CodecError::new)
}

/// The limit keeps a forged length from asking for more memory than this.
#[cfg(feature = "bincode")]
const BINCODE: bincode::config::Configuration<
    bincode::config::LittleEndian,
    bincode::config::Varint,
    bincode::config::Limit<{ 128 << 20 }>,
> = bincode::config::standard().with_limit();

#[cfg(feature = "bincode")]
fn from_bincode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V, CodecError> {
    match bincode::serde::decode_from_slice(bytes, BINCODE).map_err(CodecError::new)? {
        (value, read) if read == bytes.len() => Ok(value),
        _ => Err(CodecError::new("bytes follow the value")),
    }
}

/// Whether `V` is an `Option`. Generic code can tell that only from the type's name.
pub(crate) fn is_option<V>() -> bool {
    std::any::type_name::<V>().starts_with("core::option::Option<")
}

/// The `None` of `V`, if `V` is an `Option`.
pub(crate) fn none_of<V: DeserializeOwned>() -> Option<V> {
    is_option::<V>().then(|| V::deserialize(Forced::None).ok())?
}

/// A deserializer that gives an `Option` of a chosen kind.
enum Forced {
    None,
    SomeNull,
}

impl<'de> Deserializer<'de> for Forced {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        match self {
            Self::None => visitor.visit_none(),
            Self::SomeNull => visitor.visit_some(serde_json::Value::Null),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier
        ignored_any
    }
}
