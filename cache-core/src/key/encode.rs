//! The serde `Serializer` that writes keys. `docs/format.md` gives the grammar.
//!
//! Every piece of punctuation that it writes is escaped inside text, so a key can be read back in
//! only one way, and two different values never get the same key.

use std::hash::{Hash, Hasher};

use serde::ser::{self, Serialize};
use smallvec::SmallVec;

use super::encoded::{Key, KeyRef};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum KeyError {
    #[error("the key is too long")]
    TooLong,
    #[error("the key could not be serialized")]
    Unserializable,
    /// A mistake in an annotated function that only run time can see. The text names its fix.
    #[error("{0}")]
    Misuse(std::sync::Arc<str>),
}

/// The encoder's part of [`KeyError`]. It is one byte, since each step of a hit returns one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", KeyError::from(*self))]
pub(crate) enum EncodeError {
    TooLong,
    Unserializable,
}

impl From<EncodeError> for KeyError {
    fn from(error: EncodeError) -> Self {
        match error {
            EncodeError::TooLong => Self::TooLong,
            EncodeError::Unserializable => Self::Unserializable,
        }
    }
}

impl ser::Error for EncodeError {
    fn custom<T>(_: T) -> Self {
        Self::Unserializable
    }
}

type Written = Result<(), EncodeError>;

/// Encodes `value` on the stack and lends the key to `read`, once.
#[inline(always)]
pub(crate) fn with_key<Q: Serialize + Hash + ?Sized, R>(
    value: &Q,
    limit: usize,
    read: impl Fn(KeyRef<'_>) -> R,
) -> Result<R, EncodeError> {
    let mut text = SmallVec::new();
    let mut read_in_place = None;
    // Only a number is read inline, since that is the commonest key and needs the least code.
    let read_text: &dyn Fn(&[u8]) -> R = &|text| read(KeyRef::from_encoded(text));
    let mut encoder = Encoder {
        text: &mut text,
        limit,
        number: None,
        read_in_place: &mut |text| read_in_place = Some(read_text(text)),
        nested: false,
        mark_text: holds_enum(value),
    };
    value.serialize(&mut encoder)?;
    if let Some(number) = encoder.number {
        return Ok(read(KeyRef::Number(number)));
    }
    Ok(read_in_place.unwrap_or_else(|| {
        if starts_with_version(&text) {
            text.remove(0);
            text.insert_from_slice(0, &percent(b'v'));
        }
        read_text(&text)
    }))
}

pub(crate) fn encode<Q: Serialize + Hash + ?Sized>(
    value: &Q,
    limit: usize,
) -> Result<Key, KeyError> {
    Ok(with_key(value, limit, |key| key.to_key())?)
}

/// Whether the first part of `key` reads as `v` and a number.
#[inline]
pub(crate) fn starts_with_version(key: &[u8]) -> bool {
    let [b'v', rest @ ..] = key else {
        return false;
    };
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    digits > 0 && matches!(rest.get(digits), None | Some(b':'))
}

/// An untagged enum hides its variant from serde, so `Number(1)` and `Text("1")` would get the same
/// key. `Hash` still shows that there is an enum, by writing its discriminant. For other types this
/// compiles to `false`.
#[inline]
pub(super) fn holds_enum<Q: Hash + ?Sized>(value: &Q) -> bool {
    struct EnumDetector(bool);

    impl Hasher for EnumDetector {
        #[inline]
        fn write(&mut self, _: &[u8]) {}

        #[inline]
        fn write_isize(&mut self, _: isize) {
            self.0 = true;
        }

        fn finish(&self) -> u64 {
            self.0.into()
        }
    }

    let mut detector = EnumDetector(false);
    value.hash(&mut detector);
    detector.0
}

pub(super) fn reads_as_scalar(word: &str) -> bool {
    matches!(word, "true" | "false") || word.parse::<f64>().is_ok()
}

const RESERVED: [bool; 256] = {
    let punctuation = b"%:,=()[]{}~#\"*?\\\x7f";
    let mut reserved = [false; 256];
    let mut index = 0;
    while index <= b' ' as usize {
        reserved[index] = true;
        if index < punctuation.len() {
            reserved[punctuation[index] as usize] = true;
        }
        index += 1;
    }
    reserved
};

/// Out of line, so that the rest of the encoder is small enough to be inlined into a hit.
#[inline(never)]
fn has_reserved(word: &str) -> bool {
    word.bytes().fold(false, |any, byte| any | RESERVED[usize::from(byte)])
}

fn percent(byte: u8) -> [u8; 3] {
    let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
    [b'%', digit(byte >> 4), digit(byte & 15)]
}

struct Encoder<'t> {
    text: &'t mut SmallVec<[u8; 1024]>,
    limit: usize,
    /// Set in place of `text` when the whole key is one unsigned number.
    number: Option<u64>,
    /// Called in place of writing `text` when the whole key is one string that needs no escape.
    read_in_place: &'t mut dyn FnMut(&[u8]),
    nested: bool,
    /// Whether text that reads as a number or a boolean must be told apart from one.
    mark_text: bool,
}

impl<'t> Encoder<'t> {
    #[inline]
    fn raw(&mut self, bytes: &[u8]) -> Written {
        if self.text.len() + bytes.len() > self.limit {
            return Err(EncodeError::TooLong);
        }
        // Most punctuation is a constant, for which this compiles to a store or to nothing.
        match bytes {
            [] => {}
            [byte] => self.text.push(*byte),
            _ => self.text.extend_from_slice(bytes),
        }
        Ok(())
    }

    #[inline]
    fn integer(&mut self, integer: impl itoa::Integer + TryInto<u64>) -> Written {
        match integer.try_into() {
            Ok(number) if !self.nested => {
                self.number = Some(number);
                Ok(())
            }
            _ => self.raw(itoa::Buffer::new().format(integer).as_bytes()),
        }
    }

    /// Whether `word` can be written without escapes or quotes.
    #[inline]
    fn is_plain(&self, word: &str) -> bool {
        (1..=self.limit).contains(&word.len()) && !has_reserved(word) && !self.needs_mark(word)
    }

    #[inline]
    fn needs_mark(&self, word: &str) -> bool {
        self.mark_text && reads_as_scalar(word)
    }

    fn word(&mut self, word: &str) -> Written {
        if self.is_plain(word) { self.raw(word.as_bytes()) } else { self.escaped_word(word) }
    }

    #[cold]
    fn escaped_word(&mut self, word: &str) -> Written {
        if word.len() > self.limit {
            return Err(EncodeError::TooLong);
        }
        let quote: &[u8] = if word.is_empty() || self.needs_mark(word) { b"\"" } else { b"" };
        self.raw(quote)?;
        for byte in word.bytes() {
            match RESERVED[usize::from(byte)] {
                true => self.raw(&percent(byte))?,
                false => self.raw(&[byte])?,
            }
        }
        self.raw(quote)
    }

    #[inline]
    fn list(&mut self, open: &[u8], separator: u8, close: &'static [u8]) -> Opened<'_, 't> {
        self.nested = true;
        self.raw(open)?;
        Ok(List { encoder: self, separator, close, started: false })
    }

    fn variant(&mut self, name: &str) -> Opened<'_, 't> {
        self.word(name)?;
        self.list(b"(", b',', b")")
    }
}

macro_rules! integers {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, integer: $type) -> Written {
            self.integer(integer)
        }
    )*};
}

type Name = &'static str;
type Opened<'a, 't> = Result<List<'a, 't>, EncodeError>;

impl<'a, 't> ser::Serializer for &'a mut Encoder<'t> {
    type Ok = ();
    type Error = EncodeError;
    type SerializeSeq = List<'a, 't>;
    type SerializeTuple = List<'a, 't>;
    type SerializeTupleStruct = List<'a, 't>;
    type SerializeTupleVariant = List<'a, 't>;
    type SerializeMap = List<'a, 't>;
    type SerializeStruct = List<'a, 't>;
    type SerializeStructVariant = List<'a, 't>;

    integers! {
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_u128(u128) serialize_i8(i8) serialize_i16(i16) serialize_i32(i32)
        serialize_i64(i64) serialize_i128(i128)
    }

    fn serialize_bool(self, flag: bool) -> Written {
        self.raw(if flag { b"true" } else { b"false" })
    }

    fn serialize_f32(self, float: f32) -> Written {
        self.serialize_f64(float.into())
    }

    fn serialize_f64(self, float: f64) -> Written {
        self.raw(format!("{float:?}").as_bytes())
    }

    fn serialize_char(self, character: char) -> Written {
        self.word(character.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Written {
        if self.nested {
            return self.word(text);
        }
        if starts_with_version(text.as_bytes()) || !self.is_plain(text) {
            return self.escaped_word(text);
        }
        (self.read_in_place)(text.as_bytes());
        Ok(())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Written {
        self.raw(b"#")?;
        bytes.iter().try_for_each(|&byte| self.raw(&percent(byte)[1..]))
    }

    fn serialize_none(self) -> Written {
        self.raw(b"~")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.nested = true;
        let start = self.text.len();
        value.serialize(&mut *self)?;
        // `Some(x)` is written as `x`, unless that would read as `None`. So `Some(None)` is `~~`.
        match self.text.get(start) {
            Some(b'~') => self.raw(b"~"),
            _ => Ok(()),
        }
    }

    fn serialize_unit(self) -> Written {
        self.raw(b"()")
    }

    fn serialize_unit_struct(self, _: Name) -> Written {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Written {
        self.word(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Written {
        let mut list = self.variant(variant)?;
        list.item(value)?;
        list.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Opened<'a, 't> {
        self.list(b"[", b',', b"]")
    }

    #[inline]
    fn serialize_tuple(self, length: usize) -> Opened<'a, 't> {
        match self.nested || length < 2 {
            true => self.list(b"(", b',', b")"),
            false => self.list(b"", b':', b""),
        }
    }

    fn serialize_tuple_struct(self, _: Name, length: usize) -> Opened<'a, 't> {
        self.serialize_tuple(length)
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Opened<'a, 't> {
        self.variant(variant)
    }

    fn serialize_map(self, _: Option<usize>) -> Opened<'a, 't> {
        self.list(b"#[", b',', b"]")
    }

    fn serialize_struct(self, _: Name, _: usize) -> Opened<'a, 't> {
        self.list(b"(", b',', b")")
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Opened<'a, 't> {
        self.variant(variant)
    }
}

struct List<'a, 't> {
    encoder: &'a mut Encoder<'t>,
    separator: u8,
    close: &'static [u8],
    started: bool,
}

impl List<'_, '_> {
    #[inline]
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        if std::mem::replace(&mut self.started, true) {
            self.encoder.raw(&[self.separator])?;
        }
        value.serialize(&mut *self.encoder)
    }

    fn assigned<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        self.encoder.raw(b"=")?;
        value.serialize(&mut *self.encoder)
    }

    #[inline]
    fn close(self) -> Written {
        self.encoder.raw(self.close)
    }
}

macro_rules! lists {
    ($($trait:ident { $($method:ident($($name:ident)?) => $write:ident)* })*) => {$(
        impl ser::$trait for List<'_, '_> {
            type Ok = ();
            type Error = EncodeError;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Written {
                $(self.item($name)?;)?
                self.$write(value)
            })*

            #[inline]
            fn end(self) -> Written {
                self.close()
            }
        }
    )*};
}

lists! {
    SerializeSeq { serialize_element() => item }
    SerializeTuple { serialize_element() => item }
    SerializeTupleStruct { serialize_field() => item }
    SerializeTupleVariant { serialize_field() => item }
    SerializeMap { serialize_key() => item serialize_value() => assigned }
    SerializeStruct { serialize_field(name) => assigned }
    SerializeStructVariant { serialize_field(name) => assigned }
}
