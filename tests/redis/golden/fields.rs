//! Changes the fields of a header, without the help of the code under test.

use std::ops::RangeInclusive;

use super::scene::Key;

const DEADLINES: RangeInclusive<usize> = 4..=6;
const FOREVER: i64 = (1 << 53) - 1;

/// Replaces the field at `place`, counted from 0.
fn change(bytes: &mut Vec<u8>, place: usize, change: impl FnOnce(&str) -> String) {
    let mut fields: Vec<_> = bytes.splitn(place + 2, |&byte| byte == b' ').collect();
    let changed = change(str::from_utf8(fields[place]).unwrap());
    fields[place] = changed.as_bytes();
    *bytes = fields.join(&b' ');
}

/// Whether the key has an entry's header, as a lock does too.
fn is_cell(key: &Key) -> bool {
    ![":#tag:", ":#dep:", ":#bloom:"].iter().any(|kind| key.name.contains(kind))
}

/// Moves the key's expiry, and the deadlines in its header.
pub fn move_deadlines(key: &mut Key, to: impl Fn(i64) -> i64) {
    let moved = |time| if matches!(time, -1 | 0 | FOREVER) { time } else { to(time) };
    key.expiry = moved(key.expiry);
    if is_cell(key) {
        for place in DEADLINES {
            change(&mut key.bytes, place, |time| moved(time.parse().unwrap()).to_string());
        }
    }
}
