//! A key in its encoded form, owned or borrowed.

use std::fmt;
use std::hash::{Hash, Hasher};

use smol_str::SmolStr;

/// Stands between a key and its partition. No value encodes to text that holds it.
const PARTITION_MARK: &str = "#in-";

/// An encoded key. Text that is a plain number is always held as `Number`, so that the commonest
/// key is hashed and compared without being formatted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Number(u64),
    /// Short text is held inline, which spares a hit one trip to memory.
    Text(SmolStr),
}

/// A [`Key`] that still lives on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyRef<'a> {
    Number(u64),
    Text(&'a [u8]),
}

impl<'a> KeyRef<'a> {
    #[inline]
    pub fn from_encoded(text: &'a [u8]) -> Self {
        let append = |number: u64, byte: &u8| {
            let digit = char::from(*byte).to_digit(10)?;
            number.checked_mul(10)?.checked_add(digit.into())
        };
        match text {
            [b'0'] | [b'1'..=b'9', ..] => {
                text.iter().try_fold(0, append).map_or(Self::Text(text), Self::Number)
            }
            _ => Self::Text(text),
        }
    }

    #[inline]
    pub fn to_key(self) -> Key {
        match self {
            Self::Number(number) => Key::Number(number),
            Self::Text(text) => Self::text_to_key(text),
        }
    }

    fn text_to_key(text: &[u8]) -> Key {
        // The encoder writes only UTF-8.
        Key::Text(str::from_utf8(text).unwrap_or_default().into())
    }

    /// The memory that it owns as a [`Key`]: for long text, an `Arc` and the allocator's header.
    pub fn heap_bytes(self) -> usize {
        match self {
            Self::Text(text) if text.len() >= size_of::<SmolStr>() => text.len() + 32,
            _ => 0,
        }
    }

    /// A tag as it was written.
    pub fn unescaped(self) -> String {
        self.with_text(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into())
    }

    pub fn with_text<R>(self, read: impl FnOnce(&str) -> R) -> R {
        match self {
            Self::Number(number) => read(itoa::Buffer::new().format(number)),
            Self::Text(text) => read(&String::from_utf8_lossy(text)),
        }
    }
}

impl Key {
    /// Stands for every key or tag that can't be encoded. Nothing is stored under it, but what was
    /// computed from a call with such a key depends on it. No value encodes to it.
    pub const UNUSABLE: Self = Self::Text(SmolStr::new_inline("#unusable"));

    /// Where the key's entry is kept for one value of the registered task-locals.
    pub fn in_partition(&self, partition: &str) -> Self {
        Self::Text(self.as_ref().with_text(|key| [key, PARTITION_MARK, partition].concat()).into())
    }

    /// Undoes [`Key::in_partition`].
    pub fn split_partition(&self) -> (Self, Option<&str>) {
        let parts =
            if let Self::Text(text) = self { text.rsplit_once(PARTITION_MARK) } else { None };
        match parts {
            Some((key, partition)) => {
                (KeyRef::from_encoded(key.as_bytes()).to_key(), Some(partition))
            }
            None => (self.clone(), None),
        }
    }

    pub fn without_partition(&self) -> Self {
        self.split_partition().0
    }

    #[inline]
    pub fn as_ref(&self) -> KeyRef<'_> {
        match self {
            Self::Number(number) => KeyRef::Number(*number),
            Self::Text(text) => KeyRef::Text(text.as_bytes()),
        }
    }
}

impl Hash for KeyRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Self::Number(number) => hasher.write_u64(*number),
            Self::Text(text) => hasher.write(text),
        }
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.as_ref().hash(hasher);
    }
}

impl fmt::Display for KeyRef<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| formatter.write_str(text))
    }
}
