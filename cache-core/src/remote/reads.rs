//! The backend's plain operations, as the rest of the engine calls them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all, try_join_all};

use super::link::{BULK_TIMEOUT, Link, first_slot};
use super::trust::Trusted;
use crate::backend::{
    Backend, BackendError, FilterStore, Found, Presence, Result, Shard, TagState,
};
use crate::key::Key;
use crate::scope::{Scope, Target};

/// A connection that changes this often during one read is of no use.
const MOST_TRIES: usize = 3;

pub(super) fn untrusted() -> BackendError {
    BackendError::Unavailable("a new connection could not be checked for lost writes".into())
}

impl Link {
    /// The connection for `slot`, if what is read on it may be used.
    pub(super) fn trusted_connection(&self, slot: u16) -> Option<u64> {
        let Some(servers) = self.backend.servers() else { return Some(0) };
        Some(servers.connection(slot)).filter(|connection| self.trust.has(*connection))
    }

    /// The same, after waiting for one look at the shard if need be.
    pub(super) async fn await_trust(&self, slot: u16) -> Result<u64> {
        let failed_looks = || self.trust.of(self.shard_at(slot).anchor()).failed_looks;
        let failed_before = failed_looks();
        // Longer than usual, since the look may have to log in, and then to mend the server.
        let deadline = self.env.now() + self.timeout * 8;
        loop {
            let has_looked = self.trust.has_looked.notified();
            if let Some(connection) = self.trusted_connection(slot) {
                return Ok(connection);
            } else if failed_looks() != failed_before {
                return Err(untrusted());
            }
            let ask = |it: &mut Trusted| !std::mem::replace(&mut it.is_awaited, true);
            if self.trust.change(self.shard_at(slot).anchor(), ask) {
                self.health.attention.notify_waiters();
            }
            self.env.clock.before(deadline, has_looked).await.ok_or_else(untrusted)?;
        }
    }

    /// Waits until each shard is trusted, or has failed a look.
    pub async fn await_trust_in_all(&self) {
        join_all(self.shards().iter().map(|shard| self.await_trust(first_slot(shard)))).await;
    }

    pub fn trusts_all(&self) -> bool {
        self.shards().iter().all(|shard| self.trusted_connection(first_slot(shard)).is_some())
    }

    /// Whether every shard has just come back without its entries.
    pub fn is_cold(&self) -> bool {
        self.shards().iter().all(|shard| self.trust.is_cold(shard, self.env.now()))
    }

    /// Whether this process may have copied a record that the shard with this anchor had brought back.
    pub fn may_have_read_from(&self, anchor: &str) -> bool {
        let is_clean = |shard: &Shard| {
            self.trust.is_cold(shard, self.env.now())
                || self.trusted_connection(first_slot(shard)).is_none()
        };
        !self.shards().iter().any(|shard| shard.anchor() == anchor && is_clean(shard))
    }

    /// Makes a call whose answer is used, and so must come from a trusted connection.
    pub(super) async fn ask<'a, T>(
        &self,
        slot: u16,
        operation: impl Fn() -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        for _ in 0..MOST_TRIES {
            self.health.require_up(slot)?;
            let connection = match self.trusted_connection(slot) {
                Some(connection) => connection,
                None => Box::pin(self.await_trust(slot)).await?,
            };
            let answer = self.call(slot, operation()).await?;
            if self.backend.servers().is_none_or(|it| it.connection(slot) == connection) {
                return Ok(answer);
            }
        }
        Err(untrusted())
    }

    pub fn read<'a>(&'a self, key: &'a str) -> impl Future<Output = Result<Option<Found>>> {
        self.ask(self.slot_of(key), || self.backend.read(key))
    }

    pub async fn lease_left(&self, key: &str) -> Result<Duration> {
        self.call(self.slot_of(key), self.backend.lease_left(key)).await
    }

    /// The state of each token, or `None` where there is none.
    pub async fn read_tokens(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        self.ask_each_shard(keys, |backend, keys| backend.read_tags(keys)).await
    }

    /// The same, but it makes any that is missing, and keeps each for `life` at least.
    pub async fn take_tokens(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>> {
        self.ask_each_shard(keys, |backend, keys| backend.tags(keys, life)).await
    }

    /// Makes one call for each shard that holds any of `keys`, and gives the answers in their order.
    async fn ask_each_shard<T>(
        &self,
        keys: &[String],
        call: impl for<'a> Fn(&'a dyn Backend, &'a [String]) -> BoxFuture<'a, Result<Vec<T>>>,
    ) -> Result<Vec<T>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let ask = async |shard: &Shard, keys: &[String]| {
            let answers = self.ask(first_slot(shard), || call(&*self.backend, keys)).await?;
            let miscounted = || BackendError::Refused("it gave the wrong number of tags".into());
            (answers.len() == keys.len()).then_some(answers).ok_or_else(miscounted)
        };
        if let [only] = &*self.shards() {
            return ask(only, keys).await;
        }
        let groups = self.by_shard(keys.iter().enumerate(), |(_, key)| key);
        let keys_of = |group: &Vec<(usize, &String)>| group.iter().map(|it| it.1.clone()).collect();
        let parted: Vec<(_, Vec<_>)> =
            groups.iter().map(|(shard, it)| (shard, keys_of(it))).collect();
        let calls: Vec<_> = parted.iter().map(|(shard, keys)| ask(shard, keys)).collect();
        let answers = Box::pin(try_join_all(calls)).await?;
        let places = groups.values().flatten().map(|(place, _)| *place);
        let mut placed: Vec<_> = places.zip(answers.into_iter().flatten()).collect();
        placed.sort_by_key(|(place, _)| *place);
        Ok(placed.into_iter().map(|(_, answer)| answer).collect())
    }

    /// Groups items by the shards of their keys, and keeps their order within each.
    pub(super) fn by_shard<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key_of: impl Fn(&T) -> &str,
    ) -> BTreeMap<Shard, Vec<T>> {
        if let [only] = &*self.shards() {
            let all: Vec<_> = items.into_iter().collect();
            return (!all.is_empty()).then(|| (only.clone(), all)).into_iter().collect();
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for item in items {
            groups.entry(self.shard_at(self.slot_of(key_of(&item)))).or_default().push(item);
        }
        groups
    }

    /// Acts on the target's own cell alone, and on nothing that depends on it.
    pub async fn fence_cell(&self, target: &Target) -> Result<()> {
        let notice = self.notice(target);
        self.call(self.slot_of(&notice.key), self.backend.invalidate(&notice)).await
    }

    /// What the cache's Bloom filter says of the key. `None` if the cache or the backend has no such thing.
    pub async fn filter_presence(&self, scope: &Scope, key: &Key) -> Result<Option<Presence>> {
        let Some((filters, (filter, hash))) = self.backend.filters().zip(scope.filter_entry(key))
        else {
            return Ok(None);
        };
        self.ask(self.slot_of(filter), || filters.look_up(filter, hash)).await.map(Some)
    }

    /// For a rebuild, whose calls go through [`Link::call_in_bulk`].
    pub fn filters(&self) -> Result<&dyn FilterStore> {
        let refusal = || BackendError::Refused("it does not keep Bloom filters".into());
        self.backend.filters().ok_or_else(refusal)
    }

    /// A dead backend fails it at once, and not at its long deadline.
    pub async fn call_in_bulk<T>(
        &self,
        key: &str,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let slot = self.slot_of(key);
        self.health.require_up(slot)?;
        self.check(&self.shard_at(slot)).await?;
        self.call_within(BULK_TIMEOUT, slot, operation).await
    }
}
