//! Whether a loaded record is one that this program would have loaded: by the same function, for keys
//! that mean the same, and in the cache's present generation.

use std::time::Duration;

use crate::backend::Result;
use crate::codec::Signed;
use crate::engine::{Engine, Query};
use crate::generation::{Generation, TRUSTED_FOR};
use crate::key::FunctionId;
use crate::remote::Client;

/// The anchor of the generation that tells with which signature the Bloom filter was built.
pub(super) const FILTERS_ANCHOR: usize = 0;

/// A generation as this process knows it, if that is recent.
pub(super) fn known_generation(engine: &Engine, anchor: usize) -> Option<Option<Generation>> {
    engine.scope.generation.within(anchor, TRUSTED_FOR, engine.clock().now())
}

/// Call it before a load. A generation that goes before its records causes misses, and nothing worse.
pub(super) async fn join(
    engine: &Engine,
    Client { link, .. }: &Client,
    anchor: usize,
) -> Result<Generation> {
    let life = engine.lifetimes.longest_if_read().saturating_add(engine.policy.load_timeout);
    // It tells which signature the filter was built with, and a filter never ends.
    let life = if engine.policy.bloom.is_some() { Duration::MAX } else { life };
    link.join_generation(&engine.scope, anchor, life).await
}

/// As [`join`] for a cache whose values stay here, which need not ask before each load.
pub(crate) async fn announce(engine: &Engine) {
    let Engine { process, scope, policy, .. } = engine;
    let Some(client) = process.client.as_ref().filter(|_| scope.in_backend) else { return };
    let anchor = client.link.anchor_for(&scope.prefix);
    if scope.generation.within(anchor, policy.local_ttl, engine.clock().now()).flatten().is_none()
        && client.link.is_up_for(|| client.link.generation_key(&scope.prefix, anchor))
        && join(engine, client, anchor).await.is_err()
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
    let stamp = signed.stamp(is_absent);
    let anchor = link.anchor_of(stamp);
    // A record that has moved here from a shard that is down now is loaded again.
    let is_readable = || link.is_up_for(|| link.generation_key(&engine.scope.prefix, anchor));
    Ok(signed.signature.agrees_with(engine.scope.signer.signature())
        && (known_generation(engine, anchor).is_some_and(|it| stamp.is_of(it))
            || (is_readable()
                && stamp.is_of(Box::pin(link.read_generation(&engine.scope, anchor)).await?))))
}
