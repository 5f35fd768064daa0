//! The way into the backend of a value that is put.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{join, try_join3};

use super::{convert, tokens};
use crate::backend::{BackendError, Claim, ClaimMode, Purpose, Record, Result};
use crate::codec::{Extras, Origin};
use crate::engine::Query;
use crate::entry::Entry;
use crate::remote::{Client, breaker_is_open};

/// Seizes the key's cell and stores under its token, so that a `put` that arrives late is fenced
/// as a load would be. The steps are in the order of an invalidation's.
pub(crate) async fn put(
    query: Query<'_>,
    client: &Client,
    entry: &Entry,
    mut record: Record,
) -> Result<()> {
    let engine = query.engine;
    let link = &client.link;
    let target = &query.removal();
    let address: Arc<str> = target.address().into();
    if !link.is_up_for(|| &*address) {
        return Err(breaker_is_open());
    }
    let reserve = convert::set_lifetime(&mut record, entry, engine.clock().now());
    let mut extras = Extras { reserve, ..convert::extras_of(entry, Origin::Put) };
    let life = tokens::life_for(engine, &record);
    if let Some(plain_key) = query.watch_plain_key(true) {
        let address = plain_key.source.address();
        let version = tokens::take(engine, client, &[plain_key], life).await?.pop();
        extras.dependencies.tokens.extend(version.map(|version| (address, version)));
    }
    extras.add_to(&mut record);
    let seize = Claim::new(
        ClaimMode::Seize(link.notice(target).with_purpose(Purpose::Seizure)),
        client.leases.length,
    );
    let seized = try_join3(
        client.leases.claim(&address, &seize),
        tokens::take_for_tags(query, client, life),
        link.announce_to_filter(target).map(Ok),
    );
    let ((_, held), tag_tokens, announced) = seized.await?;
    record.stamp = convert::stamp(&tag_tokens, &extras.origin);
    let held =
        held.ok_or_else(|| BackendError::Refused("it did not grant a seized cell".into()))?;
    let rest = link.deliver_after_seizing(target, Some(held.token()), announced, held.replays);
    let (stored, delivered) = join(held.store(&record), rest).await;
    stored.and(delivered)
}
