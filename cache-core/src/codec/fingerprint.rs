//! Whether a value survived its encoding, judged by all that it shows to serde.
//!
//! Values need no `PartialEq`, so the original and its decoded copy are each reduced to a hash.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::ser::{self, Serialize};

type Fingerprint = Result<u64, serde_json::Error>;
type Name = &'static str;

pub(crate) fn looks_equal<V: Serialize>(original: &V, decoded: &V) -> serde_json::Result<bool> {
    Ok(original.serialize(Fingerprinter)? == decoded.serialize(Fingerprinter)?)
}

fn hash(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

struct Fingerprinter;

/// The elements of a collection, summed, because a decoded `HashSet` has another order.
struct Sum {
    total: u64,
    /// What the next element is hashed with: its key in a map, its field's name or its position.
    label: u64,
}

impl Sum {
    fn start(kind: impl Hash) -> Result<Self, serde_json::Error> {
        Ok(Self { total: hash(kind), label: 0 })
    }

    fn add<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), serde_json::Error> {
        let element = hash((self.label, value.serialize(Fingerprinter)?));
        self.total = self.total.wrapping_add(element);
        Ok(())
    }

    fn add_next<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), serde_json::Error> {
        self.label = self.label.wrapping_add(1);
        self.add(value)
    }

    fn set_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), serde_json::Error> {
        self.label = key.serialize(Fingerprinter)?;
        Ok(())
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, value: $type) -> Fingerprint {
            Ok(hash((stringify!($type), value)))
        }
    )*};
}

type Started = Result<Sum, serde_json::Error>;

impl ser::Serializer for Fingerprinter {
    type Ok = u64;
    type Error = serde_json::Error;
    type SerializeSeq = Sum;
    type SerializeTuple = Sum;
    type SerializeTupleStruct = Sum;
    type SerializeTupleVariant = Sum;
    type SerializeMap = Sum;
    type SerializeStruct = Sum;
    type SerializeStructVariant = Sum;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_u128(u128) serialize_i8(i8) serialize_i16(i16) serialize_i32(i32)
        serialize_i64(i64) serialize_i128(i128) serialize_unit_struct(Name)
    }

    fn serialize_f32(self, value: f32) -> Fingerprint {
        Ok(hash(("f32", value.to_bits())))
    }

    fn serialize_f64(self, value: f64) -> Fingerprint {
        Ok(hash(("f64", value.to_bits())))
    }

    fn serialize_none(self) -> Fingerprint {
        Ok(hash("none"))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Fingerprint {
        self.serialize_newtype_struct("some", value)
    }

    fn serialize_unit(self) -> Fingerprint {
        Ok(hash("unit"))
    }

    fn serialize_unit_variant(self, name: Name, index: u32, _: Name) -> Fingerprint {
        Ok(hash((name, index)))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Fingerprint {
        Ok(hash((name, value.serialize(self)?)))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        _: Name,
        value: &T,
    ) -> Fingerprint {
        Ok(hash((name, index, value.serialize(self)?)))
    }

    fn serialize_seq(self, _: Option<usize>) -> Started {
        Sum::start("seq")
    }

    fn serialize_tuple(self, _: usize) -> Started {
        Sum::start("tuple")
    }

    fn serialize_tuple_struct(self, name: Name, _: usize) -> Started {
        Sum::start(name)
    }

    fn serialize_tuple_variant(self, name: Name, index: u32, _: Name, _: usize) -> Started {
        Sum::start((name, index))
    }

    fn serialize_map(self, _: Option<usize>) -> Started {
        Sum::start("map")
    }

    fn serialize_struct(self, name: Name, _: usize) -> Started {
        Sum::start(name)
    }

    fn serialize_struct_variant(self, name: Name, index: u32, _: Name, _: usize) -> Started {
        Sum::start((name, index))
    }
}

macro_rules! sums {
    ($($trait:ident { $($method:ident($($name:ident)?) => $add:ident)* })*) => {$(
        impl ser::$trait for Sum {
            type Ok = u64;
            type Error = serde_json::Error;

            $(fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($name: Name,)?
                value: &T,
            ) -> Result<(), serde_json::Error> {
                $(self.label = hash($name);)?
                self.$add(value)
            })*

            fn end(self) -> Fingerprint {
                Ok(self.total)
            }
        }
    )*};
}

sums! {
    SerializeSeq { serialize_element() => add }
    SerializeTuple { serialize_element() => add_next }
    SerializeTupleStruct { serialize_field() => add_next }
    SerializeTupleVariant { serialize_field() => add_next }
    SerializeMap { serialize_key() => set_key serialize_value() => add }
    SerializeStruct { serialize_field(name) => add }
    SerializeStructVariant { serialize_field(name) => add }
}
