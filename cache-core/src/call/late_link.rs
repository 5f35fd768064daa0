//! A refresh inside another load.
//!
//! A refresh ends whatever rests on its key, so that load must not rest on the key yet, or it would
//! never be stored. It is linked afterwards instead, and the call returns what it reads then.

use super::outcome::Outcome;
use super::request::Request;
use super::want::Want;
use super::{answer, read};
use crate::hooks::Cacheable;

/// The value that the call returns, after its refresh has stored `loaded`.
#[inline]
pub(super) async fn value_after<V: Cacheable>(request: &mut Request<'_>, loaded: V) -> V {
    match request.unlinked.is_some() {
        true => Box::pin(link_and_read(request)).await.unwrap_or(loaded),
        false => loaded,
    }
}

/// A failed refresh has ended nothing, so a load that gets over it rests on the key as usual.
pub(super) fn after_failure(request: &mut Request<'_>) {
    if let Some(unlinked) = request.unlinked.take() {
        request.tracker = unlinked.load().map(|load| request.new_tracker(load));
        unlinked.dismiss();
    }
}

async fn link_and_read<V: Cacheable>(request: &mut Request<'_>) -> Option<V> {
    let (engine, unlinked) = (request.engine, request.unlinked.take()?);
    request.tracker = Some(request.new_tracker(unlinked.load()?));
    request.want = Want::Fresh;
    request.begin(engine.clock().now());
    let (outcome @ Outcome::Fresh(_), _) = read::peek(request).await? else { return None };
    let value = outcome.entry()?.cloned()?;
    answer::track(request, &outcome);
    unlinked.dismiss();
    Some(value)
}
