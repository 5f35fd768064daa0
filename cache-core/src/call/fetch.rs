//! One request's round trips to the backend, and the conversions between entries and records.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, try_join_all, try_join3};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::bloom;
use super::engine::Engine;
use super::report::Trouble;
use super::request::{Request, StampedLease};
use crate::backend::{self, Claim, Found, Record, Result, Token};
use crate::client::Client;
use crate::clock::Time;
use crate::codec::{CodecError, compression};
use crate::entry::{Entry, Meta};
use crate::hooks::AnyValueHooks;
use crate::key::Key;
use crate::tags::TagSet;

pub(super) struct Fetch<'a> {
    engine: &'a Engine,
    values: &'a dyn AnyValueHooks,
    key: &'a Key,
    tags: &'a [Key],
    client: &'a Client,
    /// The whole key.
    pub address: Arc<str>,
    /// What an entry that it decodes is tagged with.
    tag_flags: Option<Arc<TagSet>>,
    /// When the last round trip began. Lifetimes count from then, so that a copy never outlives
    /// its record.
    pub asked_at: Time,
    /// The token of the record that the last claim found, usable or not.
    pub found_token: Option<Token>,
    /// A request reports at most one record as unreadable.
    has_reported: bool,
}

impl<'a> Fetch<'a> {
    pub fn new(request: &Request<'a>, client: &'a Client) -> Self {
        Self {
            engine: request.engine,
            values: &**request.values,
            key: request.key,
            tags: request.tags,
            client,
            address: request.engine.scope.whole_key(request.key).into(),
            tag_flags: request.flight.as_ref().and_then(|flight| flight.tags.clone()),
            asked_at: Time::ZERO,
            found_token: None,
            has_reported: false,
        }
    }

    /// Reads the entry, its tags and the Bloom filter in one round trip, and takes no lease. Also
    /// tells whether the key passes the filter.
    pub async fn read(&mut self) -> Result<(Option<Arc<Entry>>, bool)> {
        let Self { engine, key, tags, client: Client { link, .. }, .. } = *self;
        self.asked_at = engine.clock().now();
        let found = link.call(link.backend.read(&self.address));
        let passes = bloom::passes_in_backend(engine, self.client, key);
        let (found, stamp, passes) =
            try_join3(found, stamp(engine, self.client, tags), passes).await?;
        Ok((found.and_then(|found| self.decode(found, stamp)), passes))
    }

    /// Reads the entry and its tags, and tries for the lease, in one round trip. If that is
    /// granted, `request` holds it.
    pub async fn claim(
        &mut self,
        claim: &Claim,
        request: &mut Request<'_>,
    ) -> Result<(Option<Arc<Entry>>, backend::Lease)> {
        let Self { engine, tags, .. } = *self;
        self.asked_at = engine.clock().now();
        let claimed = self.client.leases.claim(&self.address, claim);
        let (claimed, stamp) = join(claimed, stamp(engine, self.client, tags)).await;
        let ((claimed, held), stamp) = (claimed?, stamp?);
        request.lease = held.map(|held| Box::new(StampedLease { held, stamp }));
        if claimed.replaced_foreign {
            self.report_unreadable();
        }
        self.found_token = claimed.found.as_ref().map(|found| found.token);
        Ok((claimed.found.and_then(|found| self.decode(found, stamp)), claimed.lease))
    }

    /// `None` if a tag of the record has been invalidated, or if it can't be read.
    fn decode(&mut self, Found { record, .. }: Found, stamp: u64) -> Option<Arc<Entry>> {
        if record.stamp != stamp {
            return None;
        }
        let Self { engine, values, key, .. } = *self;
        let mut meta = Meta::new(
            self.asked_at + record.fresh_for,
            self.asked_at + record.keep_for,
            record.absent,
        );
        meta.checked_until.set(engine.lifetimes.checked_until(self.asked_at));
        meta.tags.clone_from(&self.tag_flags);
        let entry = if record.codec != values.codec() {
            None
        } else if record.compressed {
            let limit = engine.process.settings.max_value_bytes;
            let plain = compression::decompress(&record.payload, limit);
            plain.and_then(|plain| values.decode(key, &plain, meta)).ok()
        } else {
            values.decode(key, &record.payload, meta).ok()
        };
        if entry.is_none() {
            self.report_unreadable();
        }
        entry
    }

    fn report_unreadable(&mut self) {
        if !std::mem::replace(&mut self.has_reported, true) {
            let message = "an entry in the backend can't be decoded, and is replaced";
            self.engine.report.warn(Trouble::UnreadableEntry, message);
        }
    }
}

/// `None`, counted, for a value that the backend must not get.
pub(super) fn encode(engine: &Engine, values: &dyn AnyValueHooks, entry: &Entry) -> Option<Record> {
    let why = match values.encode(entry.value(), entry.meta.absent) {
        Ok(plain) if plain.len() <= engine.process.settings.max_value_bytes => {
            let packed = engine.policy.compress.then(|| compression::compress(&plain)).flatten();
            let now = engine.clock().now();
            return Some(Record {
                compressed: packed.is_some(),
                payload: packed.unwrap_or(plain),
                codec: values.codec().into(),
                absent: entry.meta.absent,
                stamp: 0,
                fresh_for: entry.meta.fresh_until.get() - now,
                keep_for: entry.meta.keep_until.get() - now,
            });
        }
        Ok(_) | Err(CodecError::TooLarge) => "is over the size limit",
        Err(CodecError::Lossy) => "would come back different from its codec",
        Err(CodecError::Format(_)) => "can't be encoded and decoded by its codec",
    };
    let message = format!("a value {why}; it is not stored in the backend");
    engine.report.warn(Trouble::UnstorableValue, &message);
    None
}

/// A digest of the tags' present tokens. A record whose stamp differs was invalidated by tag.
pub(super) async fn stamp(engine: &Engine, client: &Client, tags: &[Key]) -> Result<u64> {
    if tags.is_empty() {
        return Ok(0);
    }
    // A token must outlast its entries. One that goes earlier causes misses, and nothing worse.
    let policy = &engine.policy;
    let life = [policy.jitter, policy.max_stale, policy.load_timeout]
        .into_iter()
        .fold(engine.lifetimes.ttl().max(policy.null_ttl), Duration::saturating_add);
    let tokens = try_join_all(tags.iter().map(|tag| async move {
        let key = engine.process.tag_scope.whole_key(tag);
        client.link.call(client.link.backend.tag(&key, life)).await
    }));
    let tokens = Box::pin(tokens).await?.into_iter();
    Ok(tokens.fold(0, |digest, token| xxh3_64_with_seed(&token.0.to_le_bytes(), digest)))
}
