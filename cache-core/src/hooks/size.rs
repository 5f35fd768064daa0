//! Estimates the memory that a value owns, from what it shows to serde.
//!
//! Serde shows contents, not pointers. A string or a collection counts as one allocation, and so
//! does a field that shows more than its own size, since that must be behind a `Box` or an `Arc`.

use serde::ser::{self, Serialize};

/// What a value needs to be sized without a `weigher`.
#[diagnostic::on_unimplemented(
    message = "`max_bytes` can't tell the size of a `{Self}`",
    label = "derive `serde::Serialize` for it, or add `weigher = |value| …` with its size in bytes"
)]
pub trait Sizable: Serialize {}

#[diagnostic::do_not_recommend]
impl<V: Serialize> Sizable for V {}

/// What a value owns beyond its own `size_of`. A `Serialize` that fails counts as far as it got.
pub(super) fn heap_bytes<V: Serialize>(value: &V) -> usize {
    let mut size = Size::default();
    let _ = size.field(value);
    size.heap
}

/// A typical allocator adds a word to each allocation, and rounds that up to two.
fn allocation(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) }
}

const VEC: usize = size_of::<Vec<u8>>();
/// An `Arc`'s two counts.
const COUNTS: usize = 2 * size_of::<usize>();

/// Pointers may form a cycle, which serde would follow for ever.
const DEEPEST: u32 = 256;

#[derive(Default)]
struct Size {
    depth: u32,
    /// The bytes that the value takes inside its container.
    inline: usize,
    heap: usize,
}

type Done = Result<(), serde_json::Error>;
type Name = &'static str;

impl Size {
    #[inline]
    fn deeper(&self) -> Result<Self, serde_json::Error> {
        match self.depth < DEEPEST {
            true => Ok(Self { depth: self.depth + 1, ..Self::default() }),
            false => Err(ser::Error::custom("too deep")),
        }
    }

    /// Adds a part whose true size is known.
    fn field<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        let mut shown = self.deeper()?;
        let done = value.serialize(&mut shown);
        // Allow one word, since an `Arc<str>` or a `Box<[T]>` is that much smaller than the `Vec`
        // that it is counted as.
        let is_behind_pointer = shown.inline > size_of_val(value) + size_of::<usize>();
        self.heap +=
            shown.heap + if is_behind_pointer { allocation(shown.inline + COUNTS) } else { 0 };
        self.inline += size_of_val(value);
        done
    }

    fn text(&mut self, length: usize) -> Done {
        self.inline += VEC;
        self.heap += allocation(length);
        Ok(())
    }
}

/// A sequence or a map. Most hand serde a reference to each element, which hides the element's
/// size, so that is estimated from its contents.
struct Collection<'a> {
    owner: &'a mut Size,
    elements: Size,
    is_map: bool,
}

impl<'a> Collection<'a> {
    fn start(owner: &'a mut Size, is_map: bool) -> Result<Self, serde_json::Error> {
        Ok(Self { elements: owner.deeper()?, owner, is_map })
    }

    #[inline]
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        match size_of_val(value) > size_of::<usize>() {
            true => self.elements.field(value),
            false => value.serialize(&mut self.elements),
        }
    }
}

impl Drop for Collection<'_> {
    fn drop(&mut self) {
        let Size { inline, heap, .. } = self.elements;
        // Hash tables and B-trees are about two thirds full.
        let buffer = if self.is_map { inline + inline / 2 } else { inline };
        self.owner.inline += VEC;
        self.owner.heap += allocation(buffer) + heap;
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, _: $type) -> Done {
            self.inline += size_of::<$type>();
            Ok(())
        }
    )*};
}

macro_rules! records {
    ($($method:ident($($parameter:ty),*))*) => {$(
        fn $method(self, $(_: $parameter),*) -> Result<Self, serde_json::Error> {
            Ok(self)
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Size {
    type Ok = ();
    type Error = serde_json::Error;
    type SerializeSeq = Collection<'a>;
    type SerializeMap = Collection<'a>;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_f32(f32) serialize_f64(f64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_u128(u128) serialize_i8(i8) serialize_i16(i16) serialize_i32(i32)
        serialize_i64(i64) serialize_i128(i128)
    }

    records! {
        serialize_tuple(usize)
        serialize_tuple_struct(Name, usize)
        serialize_tuple_variant(Name, u32, Name, usize)
        serialize_struct(Name, usize)
        serialize_struct_variant(Name, u32, Name, usize)
    }

    fn serialize_str(self, text: &str) -> Done {
        self.text(text.len())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        self.text(bytes.len())
    }

    fn serialize_none(self) -> Done {
        self.serialize_u64(0)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.field(value)
    }

    fn serialize_unit(self) -> Done {
        Ok(())
    }

    fn serialize_unit_struct(self, _: Name) -> Done {
        Ok(())
    }

    fn serialize_unit_variant(self, _: Name, _: u32, _: Name) -> Done {
        self.serialize_u8(0)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Done {
        self.field(value)
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, value: &T) -> Done
    where
        T: Serialize + ?Sized,
    {
        self.field(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Collection<'a>, serde_json::Error> {
        Collection::start(self, false)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Collection<'a>, serde_json::Error> {
        Collection::start(self, true)
    }

    /// Ids and addresses then show their bytes, and not their text.
    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! parts {
    ($($trait:ident for $type:ty { $($method:ident($($name:ident)?) => $add:ident)* })*) => {$(
        impl ser::$trait for $type {
            type Ok = ();
            type Error = serde_json::Error;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Done {
                self.$add(value)
            })*

            fn end(self) -> Done {
                Ok(())
            }
        }
    )*};
}

parts! {
    SerializeSeq for Collection<'_> { serialize_element() => element }
    SerializeMap for Collection<'_> { serialize_key() => element serialize_value() => element }
    SerializeTuple for &mut Size { serialize_element() => field }
    SerializeTupleStruct for &mut Size { serialize_field() => field }
    SerializeTupleVariant for &mut Size { serialize_field() => field }
    SerializeStruct for &mut Size { serialize_field(_name) => field }
    SerializeStructVariant for &mut Size { serialize_field(_name) => field }
}
