//! Whether stored JSON has every field of the type that it was decoded into.
//!
//! serde fills in a `None` or a default for a missing field, so an entry from before a deploy would
//! be served with a value that nobody loaded. Such a field shows when the value is encoded again.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::io::{self, Write};

use foldhash::quality::FixedState;
use serde::Serialize;
use serde_json::Value;

pub(super) fn has_all<V: Serialize>(stored: &[u8], decoded: &V) -> serde_json::Result<bool> {
    if serde_json::to_writer(Expected(stored), decoded).is_ok() {
        return Ok(true);
    }
    // The bytes also differ for a map in another order, and for a field that was removed.
    let mut spare = HashMap::new();
    count(&serde_json::from_slice(stored)?, 0, 1, &mut spare);
    count(&serde_json::from_slice(&serde_json::to_vec(decoded)?)?, 0, -1, &mut spare);
    Ok(spare.into_values().all(|count| count >= 0))
}

/// Counts the values at each path. A path has no positions, since a set comes in any order.
fn count(value: &Value, path: u64, step: i64, counts: &mut HashMap<u64, i64>) {
    *counts.entry(path).or_default() += step;
    let inner = |field: Option<&str>| FixedState::default().hash_one((path, field));
    match value {
        Value::Array(items) => items.iter().for_each(|it| count(it, inner(None), step, counts)),
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| count(it, inner(Some(name)), step, counts));
        }
        _ => {}
    }
}

/// A writer that compares its input with these bytes, and fails at the first difference.
struct Expected<'a>(&'a [u8]);

impl Write for Expected<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (next, rest) =
            self.0.split_at_checked(bytes.len()).ok_or(io::ErrorKind::InvalidData)?;
        // Most writes are a few bytes, for which a call to `memcmp` costs more than the comparison.
        let is_same = if bytes.len() <= 8 { next.iter().eq(bytes) } else { next == bytes };
        self.0 = rest;
        if is_same { Ok(bytes.len()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes).map(drop)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
