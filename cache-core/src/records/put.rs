//! The way into the backend of a value that is put.

use futures_util::future::{join, try_join3};

use super::{convert, tokens};
use crate::backend::{BackendError, Claim, ClaimMode, Record, Result};
use crate::codec::{Extras, Origin};
use crate::engine::Query;
use crate::entry::Entry;
use crate::remote::Client;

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
    link.health.require_up()?;
    let reserve = convert::set_lifetime(&mut record, entry, engine.clock().now());
    let mut extras = Extras { reserve, ..convert::extras_of(entry, Origin::Put) };
    let life = tokens::life_for(engine, &record);
    if let Some(plain_key) = query.watch_plain_key(true) {
        let address = plain_key.source.address();
        let version = tokens::take(engine, client, &[plain_key], life).await?.pop();
        extras.dependencies.extend(version.map(|version| (address, version)));
    }
    extras.add_to(&mut record);
    let target = &query.removal();
    let address = target.address().into();
    let seize = Claim::new(ClaimMode::Seize(link.notice(target)), client.leases.length);
    let seized = try_join3(
        client.leases.claim(&address, &seize),
        tokens::take_for_tags(query, client, life),
        link.announce_to_filter(target),
    );
    let ((_, held), tag_tokens, ()) = seized.await?;
    record.stamp = convert::stamp(&tag_tokens, &extras.origin);
    let stored = async {
        let not_granted = || BackendError::Refused("it did not grant a seized cell".into());
        held.ok_or_else(not_granted)?.store(&record).await
    };
    let (stored, delivered) = join(stored, link.deliver_after_seizing(target)).await;
    stored.and(delivered)
}
