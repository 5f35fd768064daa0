//! Reads the protocol's numbers and strings. Each method gives `None` where the bytes end too soon.

use std::io::Read;

use flate2::read::ZlibDecoder;

/// A compressed event that is larger counts as unreadable.
const MOST_UNPACKED_BYTES: u64 = 64 << 20;

pub(crate) struct Bytes<'a>(pub &'a [u8]);

/// Little-endian, of up to eight bytes.
pub(crate) fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte))
}

impl<'a> Bytes<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn number(&mut self, width: usize) -> Option<usize> {
        unsigned(self.take(width)?).try_into().ok()
    }

    /// One whose first byte tells its width.
    pub fn packed_number(&mut self) -> Option<usize> {
        match self.number(1)? {
            small @ ..=250 => Some(small),
            252 => self.number(2),
            253 => self.number(3),
            254 => self.number(8),
            _ => None,
        }
    }

    /// The rest, which MariaDB has compressed. Its first byte tells the width of a big-endian length.
    pub fn unpack(mut self) -> Option<Vec<u8>> {
        let width = self.number(1)? & 7;
        let length =
            self.take(width)?.iter().fold(0, |length, byte| length << 8 | u64::from(*byte));
        let mut unpacked = Vec::new();
        ZlibDecoder::new(self.0).take(MOST_UNPACKED_BYTES).read_to_end(&mut unpacked).ok()?;
        (unpacked.len() as u64 == length).then_some(unpacked)
    }
}

/// Whether a bitmap has this bit set.
pub(crate) fn has_bit(bitmap: &[u8], place: usize) -> bool {
    bitmap.get(place / 8).is_some_and(|byte| byte >> (place % 8) & 1 == 1)
}
