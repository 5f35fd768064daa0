//! Between a value, its entry in this process, and its record in the backend.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::turn::{Request, ValueRules};
use super::{Engine, Trouble};
use crate::backend::{Found, Record, Result};
use crate::client::Client;
use crate::clock::Time;
use crate::codec::{CodecError, compression};
use crate::entry::{Entry, Meta, Value};
use crate::key::Key;
use crate::tags::TagSet;

impl Engine {
    /// Decides a new value's lifetime. One that is not to be stored gets none.
    pub fn describe(&self, rules: &dyn ValueRules, value: &Value, now: Time) -> Meta {
        let verdict = rules.judge(value);
        let policy = &self.policy;
        // Jitter keeps its proportion to `ttl`, whatever the span.
        let jittered = |span: Duration| {
            let share = policy.jitter.as_secs_f64() / policy.ttl.as_secs_f64();
            let most = Duration::try_from_secs_f64(span.as_secs_f64() * share);
            span.saturating_add(self.process.env.random_up_to(most.unwrap_or_default()))
        };
        let (fresh_for, stale_for) = match verdict.own_ttl {
            _ if !verdict.wanted => (Duration::ZERO, Duration::ZERO),
            _ if verdict.absent => (jittered(policy.null_ttl), Duration::ZERO),
            Some(own_ttl) => (own_ttl.min(self.ttl()), Duration::ZERO),
            None => (jittered(self.ttl()), policy.max_stale),
        };
        Meta {
            weight: verdict.weight.into(),
            ..Meta::new(now, fresh_for, fresh_for.saturating_add(stale_for), verdict.absent)
        }
    }

    /// `None`, counted, for a value that the backend must not get.
    pub(super) fn record(&self, rules: &dyn ValueRules, entry: &Entry) -> Option<Record> {
        let encoded = rules.encode(entry.value(), entry.meta.absent);
        let why = match encoded {
            Ok(plain) if plain.len() <= self.process.settings.max_value_bytes => {
                let packed = self.policy.compress.then(|| compression::compress(&plain)).flatten();
                let now = self.clock.now();
                return Some(Record {
                    compressed: packed.is_some(),
                    payload: packed.unwrap_or(plain),
                    codec: rules.codec().into(),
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
        self.report(Trouble::UnstorableValue, &message);
        None
    }

    /// A digest of the tags' present tokens. A record whose stamp differs was invalidated by tag.
    pub(super) async fn stamp(&self, client: &Client, tags: &[Key]) -> Result<u64> {
        if tags.is_empty() {
            return Ok(0);
        }
        // A token that goes before its entries only causes misses.
        let policy = &self.policy;
        let life = [policy.jitter, policy.max_stale, policy.load_timeout]
            .into_iter()
            .fold(self.ttl().max(policy.null_ttl), Duration::saturating_add);
        let tokens = try_join_all(tags.iter().map(|tag| async move {
            let key = self.process.tag_scope.whole_key(tag);
            client.link.call(client.link.backend.tag(&key, life)).await
        }));
        let tokens = Box::pin(tokens).await?.into_iter();
        Ok(tokens.fold(0, |digest, token| xxh3_64_with_seed(&token.0.to_le_bytes(), digest)))
    }

    /// Until when a copy may go unchecked, if the backend vouched for it at `time`.
    pub(super) fn checked_until(&self, time: Time) -> Time {
        match self.client {
            Some(_) => time + self.policy.local_ttl,
            None => Time::NEVER,
        }
    }
}

/// Decodes the records that one request meets, and reports at most one as unreadable.
pub(super) struct Reading<'a> {
    engine: &'a Engine,
    pub request: &'a Request,
    tags: Option<Arc<TagSet>>,
    reported: bool,
}

impl<'a> Reading<'a> {
    pub fn new(engine: &'a Engine, request: &'a Request, tags: Option<Arc<TagSet>>) -> Self {
        Self { engine, request, tags, reported: false }
    }

    /// Lifetimes count from `asked_at`, so that the copy never outlives the record.
    pub fn entry(&mut self, found: Found, stamp: u64, asked_at: Time) -> Option<Arc<Entry>> {
        let record = found.record;
        if record.stamp != stamp {
            return None;
        }
        let mut meta = Meta::new(asked_at, record.fresh_for, record.keep_for, record.absent);
        meta.checked_until.set(self.engine.checked_until(asked_at));
        meta.tags.clone_from(&self.tags);
        let rules = &self.request.rules;
        let limit = self.engine.process.settings.max_value_bytes;
        let entry = if record.codec != rules.codec() {
            None
        } else if record.compressed {
            let plain = compression::decompress(&record.payload, limit);
            plain.and_then(|plain| rules.decode(&self.request.key, &plain, meta)).ok()
        } else {
            rules.decode(&self.request.key, &record.payload, meta).ok()
        };
        if entry.is_none() {
            self.report_unreadable();
        }
        entry
    }

    pub fn report_unreadable(&mut self) {
        if !std::mem::replace(&mut self.reported, true) {
            let message = "an entry in the backend can't be decoded, and is replaced";
            self.engine.report(Trouble::UnreadableEntry, message);
        }
    }
}
