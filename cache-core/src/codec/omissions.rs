//! A digest of the fields that a value has and its JSON doesn't show.
//!
//! A record carries the writer's digest. If the decoded value has a different one, the reader's
//! type has a field that the writer's lacked, and serde has filled it with a default.

use serde::ser::{self, Serialize};
use xxhash_rust::xxh64::xxh64;

type Visited = Result<(), serde_json::Error>;
type Name = &'static str;

/// 0 for a value that omits nothing.
pub(super) fn digest<V: Serialize>(value: &V) -> u64 {
    let mut finder = Finder { digest: 0, size: 0 };
    // A value that fails here has failed to be encoded too.
    let _ = finder.visit(value);
    finder.digest
}

struct Finder {
    /// A sum, since a decoded `HashSet` has another order.
    digest: u64,
    /// The size in memory of the value that is being visited.
    size: usize,
}

impl Finder {
    #[inline]
    fn visit<T: Serialize + ?Sized>(&mut self, value: &T) -> Visited {
        self.size = size_of_val(value);
        value.serialize(self)
    }

    fn add(&mut self, omitted: &[u8]) {
        self.digest = self.digest.wrapping_add(xxh64(omitted, 0));
    }
}

macro_rules! scalars {
    ($($method:ident($($type:ty),*))*) => {$(
        #[inline]
        fn $method(self, $(_: $type),*) -> Visited {
            Ok(())
        }
    )*};
}

macro_rules! openings {
    ($($method:ident($($type:ty),*))*) => {$(
        #[inline]
        fn $method(self, $(_: $type),*) -> Result<Self, serde_json::Error> {
            Ok(self)
        }
    )*};
}

impl ser::Serializer for &mut Finder {
    type Ok = ();
    type Error = serde_json::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_u128(u128) serialize_i8(i8) serialize_i16(i16) serialize_i32(i32)
        serialize_i64(i64) serialize_i128(i128) serialize_f32(f32) serialize_f64(f64)
        serialize_none() serialize_unit() serialize_unit_struct(Name)
        serialize_unit_variant(Name, u32, Name)
    }

    openings! {
        serialize_seq(Option<usize>) serialize_tuple(usize) serialize_tuple_struct(Name, usize)
        serialize_tuple_variant(Name, u32, Name, usize) serialize_struct(Name, usize)
        serialize_struct_variant(Name, u32, Name, usize)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Visited {
        self.visit(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Visited {
        self.visit(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Visited {
        self.visit(value)
    }

    /// serde writes a struct with a flattened field as a map of unknown length, and doesn't report
    /// the fields that it skips. So the struct's size in memory is used instead.
    fn serialize_map(self, length: Option<usize>) -> Result<Self, serde_json::Error> {
        if length.is_none() {
            self.add(&(self.size as u64).to_le_bytes());
        }
        Ok(self)
    }

    fn collect_str<T: ?Sized>(self, _: &T) -> Visited {
        Ok(())
    }
}

macro_rules! collections {
    ($($trait:ident { $($method:ident($($name:ty)?))* } $($skip:ident)?,)*) => {$(
        impl ser::$trait for &mut Finder {
            type Ok = ();
            type Error = serde_json::Error;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Visited {
                self.visit(value)
            })*

            $(fn $skip(&mut self, name: Name) -> Visited {
                self.add(name.as_bytes());
                Ok(())
            })?

            fn end(self) -> Visited {
                Ok(())
            }
        }
    )*};
}

collections! {
    SerializeSeq { serialize_element() },
    SerializeTuple { serialize_element() },
    SerializeTupleStruct { serialize_field() },
    SerializeTupleVariant { serialize_field() },
    SerializeMap { serialize_key() serialize_value() },
    SerializeStruct { serialize_field(Name) } skip_field,
    SerializeStructVariant { serialize_field(Name) } skip_field,
}
