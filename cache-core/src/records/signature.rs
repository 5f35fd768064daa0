//! Whether a loaded record is one that this program would have loaded: by the same function, for keys
//! that mean the same, and in the cache's present generation.

use std::time::Duration;

use crate::backend::Result;
use crate::codec::Signed;
use crate::engine::{Engine, Query};
use crate::generation::{Generation, TRUSTED_FOR};
use crate::key::FunctionId;
use crate::remote::Client;

/// The generation as this process knows it, if that is recent.
fn known_generation(engine: &Engine) -> Option<Option<Generation>> {
    engine.scope.generation.within(TRUSTED_FOR, engine.clock().now())
}

/// Whether a read of an entry should read the generation beside it. In a burst only the first does,
/// since a record that comes before the answer asks again. A filter's answer can't, so it needs its own.
pub(super) fn should_read_generation(engine: &Engine) -> bool {
    match engine.scope.filter_key {
        Some(_) => known_generation(engine).is_none(),
        None => !engine.scope.generation.was_asked_within(TRUSTED_FOR, engine.clock().now()),
    }
}

/// Call it before a load. A generation that goes before its records causes misses, and nothing worse.
pub(super) async fn join(engine: &Engine, Client { link, .. }: &Client) -> Result<Generation> {
    let life = engine.lifetimes.longest_if_read().saturating_add(engine.policy.load_timeout);
    // It tells which signature the filter was built with, and a filter never ends.
    let life = if engine.policy.bloom.is_some() { Duration::MAX } else { life };
    link.join_generation(&engine.scope, life).await
}

/// As [`join`] for a cache whose values stay here, which need not ask before each load.
pub(crate) async fn announce(engine: &Engine) {
    let known = engine.scope.generation.within(engine.policy.local_ttl, engine.clock().now());
    if let Some(client) = &engine.process.client
        && engine.scope.in_backend
        && known.flatten().is_none()
        && client.link.health.is_up()
        && join(engine, client).await.is_err()
    {
        engine.report.counts().backend_errors.increment();
    }
}

/// What a load under `generation` says of its record, apart from what only the value tells.
pub(super) fn sign(query: Query<'_>, generation: Generation, is_absent: bool) -> Signed {
    let signer = &query.engine.scope.signer;
    let function = match query.call_key.function().id {
        FunctionId::OWNER if signer.owner() == FunctionId::NAMED => FunctionId::OWNER,
        FunctionId::OWNER => signer.owner(),
        other => other,
    };
    let generation = generation.stamp(is_absent);
    Signed { signature: signer.signature(), generation, function, ..Signed::default() }
}

/// Whether the record's function is the caller's.
pub(super) fn is_own(engine: &Engine, caller: FunctionId, signed: &Signed) -> bool {
    match caller {
        FunctionId::OWNER => engine.scope.signer.is_owned_by(signed.function),
        _ => signed.function == caller,
    }
}

/// Whether its keys mean the same, and its generation stands. A second read is needed only for a record
/// of another generation, which may be newer than what this process knows.
pub(super) async fn is_current(
    engine: &Engine,
    Client { link, .. }: &Client,
    signed: &Signed,
    is_absent: bool,
) -> Result<bool> {
    let is_of = |generation| signed.stamp(is_absent).is_of(generation);
    Ok(signed.signature.agrees_with(engine.scope.signer.signature())
        && (known_generation(engine).is_some_and(is_of)
            || is_of(Box::pin(link.read_generation(&engine.scope)).await?)))
}
