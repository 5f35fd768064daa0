//! The fast path: the value of a fresh local copy. It allocates and awaits nothing.
//!
//! A call that has a context, or whose read must be noted, finds its copy in `begin`.

use std::cell::Cell;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use crate::clock::{Clock, Time};
use crate::context;
use crate::deps::Validity;
use crate::engine::Engine;
use crate::hooks::Cacheable;
use crate::key::{Digester, FunctionId, Key, KeyRef, with_key};

/// After a miss, the key is in `encoded` unless it is unusable.
#[inline(always)]
pub(crate) fn look_up<V, Q>(
    engine: &Engine,
    digester: &Digester,
    key: &Q,
    encoded: &mut Option<Key>,
) -> Option<V>
where
    V: Cacheable,
    Q: Serialize + Hash + ?Sized,
{
    match engine.has_plain_hits.load(Relaxed) {
        true => look_up_with::<V, Q, true>(engine, digester, key, encoded),
        false => look_up_with::<V, Q, false>(engine, digester, key, encoded),
    }
}

/// It is compiled twice, so that a plain hit pays nothing for sampling. It is kept out of line, so that
/// functions of the same types share it and it has registers of its own.
#[inline(never)]
fn look_up_with<V, Q, const IS_PLAIN: bool>(
    engine: &Engine,
    digester: &Digester,
    key: &Q,
    encoded: &mut Option<Key>,
) -> Option<V>
where
    V: Cacheable,
    Q: Serialize + Hash + ?Sized,
{
    let digest = || digester.digest(key, engine.keys).value();
    if !IS_PLAIN && !engine.has_plain_keys {
        return hit_by_owned_key(engine, encoded.insert(engine.keys.encode(key).ok()?), &digest);
    }
    let encoded = Cell::from_mut(encoded);
    let found = with_key(
        key,
        engine.keys.limit,
        #[inline(always)]
        |key| {
            let value = hit(engine, key, !IS_PLAIN, digest);
            if value.is_none() {
                encoded.set(Some(key.to_key()));
            }
            value
        },
    );
    found.ok()?
}

#[inline(never)]
fn hit_by_owned_key<V: Cacheable>(
    engine: &Engine,
    key: &Key,
    digest: &dyn Fn() -> Option<u64>,
) -> Option<V> {
    let key = engine.task_locals.partition(key.clone()).ok()?;
    hit(engine, key.as_ref(), engine.local.sampler.is_on(), digest)
}

#[inline(always)]
fn hit<V: Cacheable>(
    engine: &Engine,
    key: KeyRef<'_>,
    is_sampled: bool,
    digest: impl Fn() -> Option<u64>,
) -> Option<V> {
    if !context::is_plain() {
        return None;
    }
    let value = engine.local.read(
        key,
        is_sampled,
        #[inline(always)]
        |entry| {
            let (value, validity) = entry.open::<V>(key)?;
            let clock = engine.clock();
            let recent = clock.recent();
            let usable_until = entry.meta.usable_until().min(engine.process.env.awake.until());
            let is_usable = clock.is_before(usable_until, recent)
                && validity
                    .is_none_or(|validity| allows_fast_path(validity, clock, recent, digest));
            is_usable.then(|| value.clone())
        },
    )?;
    engine.report.trace(key, "local hit");
    Some(value)
}

#[inline(always)]
fn allows_fast_path(
    validity: &Validity,
    clock: &Clock,
    recent: Time,
    digest: impl Fn() -> Option<u64>,
) -> bool {
    validity.dependencies.as_ref().is_none_or(|it| it.is_heard(clock, recent) && !it.has_changed())
        && validity.details.as_ref().is_none_or(|details| {
            clock.is_before(details.usage.note_at.get(), recent)
                && details.function == FunctionId::OWNER
                && details.digest.is_none_or(|own| digest().is_none_or(|other| other == own))
        })
}
