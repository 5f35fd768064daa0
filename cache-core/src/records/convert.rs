//! The conversions between entries and records.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::backend::{BackendError, Record, Result, TagVersion};
use crate::clock::Time;
use crate::codec::{CodecError, Extras, Origin, Reserve, compression};
use crate::deps::Validity;
use crate::engine::{Engine, Query, Trouble};
use crate::entry::{Entry, Meta};
use crate::hooks::AnyValueHooks;
use crate::key::Key;

/// A record of format 1 with no lifetime yet, or the refusal, counted, of a value that the backend must not get.
pub(crate) fn encode(Query { engine, values, .. }: Query<'_>, entry: &Entry) -> Result<Record> {
    let why = match values.encode(entry.value(), entry.meta.is_absent()) {
        Ok(plain) if plain.len() <= engine.process.settings.max_value_bytes => {
            let packed = engine.policy.compress.then(|| compression::compress(&plain)).flatten();
            let record = Record {
                compressed: packed.is_some(),
                payload: packed.unwrap_or(plain),
                codec: values.codec().into(),
                absent: entry.meta.is_absent(),
                ..Record::default()
            };
            return Ok(record);
        }
        Ok(_) | Err(CodecError::TooLarge) => "is over the size limit; raise `max_value_bytes`",
        Err(CodecError::Lossy) => {
            "would come back different from its codec; look for a field that serde skips, an \
             untagged enum, a NaN or a nested `Option`, or add `local_only`"
        }
        Err(CodecError::Format(_)) => "can't be encoded and decoded by its codec",
    };
    let message = format!("a value is not stored in the backend, since it {why}");
    engine.report.warn(Trouble::UnstorableValue, &message);
    Err(BackendError::Refused(message))
}

/// Returns the part of it that `idle` holds back.
pub(super) fn set_lifetime(record: &mut Record, entry: &Entry, now: Time) -> Option<Reserve> {
    record.fresh_for = entry.meta.fresh_until.get() - now;
    record.keep_for = entry.meta.keep_until.get() - now;
    Reserve::cut_from(record, entry.validity().idle_until() - now)
}

/// The entry's extras, apart from its dependencies and its lifetime.
pub(super) fn extras_of(entry: &Entry, origin: Origin) -> Extras {
    let validity = entry.validity();
    Extras {
        digest: validity.digest(),
        origin,
        is_provisional: validity.is_provisional(),
        ..Extras::default()
    }
}

/// The entry in a record whose extras have been taken out. `None` too if its type has a field that
/// the writer's lacked.
pub(crate) fn decode(
    engine: &Engine,
    values: &dyn AnyValueHooks,
    key: &Key,
    record: &Record,
    origin: &Origin,
    meta: Meta,
    validity: Validity,
) -> Option<Arc<Entry>> {
    let entry = if record.codec != values.codec() {
        None
    } else if record.compressed {
        let plain =
            compression::decompress(&record.payload, engine.process.settings.max_value_bytes);
        values.decode(key, &plain.ok()?, meta, validity).ok()
    } else {
        values.decode(key, &record.payload, meta, validity).ok()
    }?;
    let Origin::Loaded(signed) = origin else { return Some(entry) };
    [0, signed.omissions].contains(&values.omissions(entry.value())).then_some(entry)
}

/// A digest of an entry's tags' tokens. A record whose stamp differs was invalidated by tag. For one
/// that was loaded, a tag's expiry counts too.
pub(crate) fn stamp(tag_tokens: &[TagVersion], origin: &Origin) -> u64 {
    let is_loaded = matches!(origin, Origin::Loaded(_));
    let tokens = tag_tokens.iter().map(|it| it.token.0 ^ if is_loaded { it.expiry } else { 0 });
    tokens.fold(0, |digest, token| xxh3_64_with_seed(&token.to_le_bytes(), digest))
}
