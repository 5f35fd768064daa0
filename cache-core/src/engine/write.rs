//! Invalidation and `put`, as they reach one cache.

use std::hash::Hash;
use std::sync::Arc;

use futures_util::future::try_join3;
use serde::Serialize;

use super::Engine;
use super::turn::Request;
use crate::backend::{self, Claim, ClaimMode, Record};
use crate::client::Client;
use crate::entry::{Entry, Meta, Value};
use crate::error::Error;
use crate::key::{KeyError, encode};
use crate::process::{Holder, Unsent};
use crate::scope::{Action, Target};

impl Holder for Engine {
    fn apply(&self, action: &Action) {
        self.announce_locally(action);
        let mut removed = crate::local::Removed::new();
        match action {
            Action::Remove(key) => self.flights.detach(key, || {
                if let Some(local) = &self.local {
                    removed = local.remove(key);
                }
            }),
            Action::Expire(key) => self.flights.detach(key, || {
                if let Some(local) = &self.local {
                    local.expire(key, self.clock.now());
                }
            }),
            Action::Clear => self.drop_copies(),
        }
    }

    fn after_gap(&self) {
        if self.scope.in_backend {
            self.drop_copies();
        }
    }
}

impl Engine {
    pub(super) fn drop_copies(&self) {
        // Earlier flights must not insert behind the removal.
        self.flights.detach_all();
        if let Some(local) = &self.local {
            local.clear();
            // Flights that began meanwhile may have picked up a copy, and must not hand it on.
            self.flights.detach_all();
        }
    }

    /// `None` for a key that is too long to have been cached.
    pub fn action_on(
        &self,
        key: &(impl Serialize + Hash + ?Sized),
        soft: bool,
    ) -> Result<Option<Action>, Error> {
        match encode(key, self.max_key_bytes) {
            Ok(key) if soft => Ok(Some(Action::Expire(key))),
            Ok(key) => Ok(Some(Action::Remove(key))),
            Err(KeyError::TooLong) => Ok(None),
            Err(KeyError::Unserializable) => Err(Error::UnserializableKey),
        }
    }

    pub async fn invalidate(&self, actions: impl IntoIterator<Item = Action>) -> Result<(), Error> {
        let targets = actions.into_iter().map(|action| Target::new(&self.scope, action));
        let targets = targets.collect();
        self.process.invalidator.invalidate(targets).await
    }

    /// The lifetime of a value that is put.
    pub fn describe_put(&self, request: &Request, value: &Value) -> Meta {
        let mut meta = self.describe(&*request.rules, value, self.clock.now());
        meta.tags = self.process.tags.current(&request.tags);
        meta
    }

    /// A value that can't be stored still invalidates the old one.
    pub async fn put(&self, request: &Request, entry: Arc<Entry>) -> Result<(), Error> {
        let removal = Action::Remove(request.key.clone());
        if !self.is_enabled() || !entry.meta.is_kept(self.clock.now()) {
            return self.invalidate([removal]).await;
        }
        let Some(client) = &self.client else {
            self.announce_locally(&removal);
            let mut removed = crate::local::Removed::new();
            self.flights.detach(&request.key, || {
                if let Some(local) = self.local.as_ref().filter(|_| self.is_enabled()) {
                    removed = local.insert(&entry);
                }
            });
            return Ok(());
        };
        let Some(record) = self.record(&*request.rules, &entry) else {
            return self.invalidate([removal]).await;
        };
        // The local copy is dropped, not filled: of two writers, the backend alone knows which
        // came last.
        let target = Target::new(&self.scope, removal);
        let unsent = Unsent::new(&self.process.invalidator, vec![target.clone()]);
        if let Err(error) = self.overwrite(client, request, &target, record).await {
            self.counters().backend_errors.increment();
            return Err(Error::Queued(error));
        }
        unsent.mark_sent();
        Ok(())
    }

    /// Seizes the slot and stores under its token, so that a `put` that arrives late is fenced as
    /// a load would be.
    async fn overwrite(
        &self,
        client: &Arc<Client>,
        request: &Request,
        target: &Target,
        mut record: Record,
    ) -> backend::Result<()> {
        client.link.health.require_up()?;
        let key = target.address().into();
        let seize = Claim::new(ClaimMode::Seize(client.link.notice(target)), client.leases.length);
        let (claim, stamp) = (client.leases.claim(&key, &seize), self.stamp(client, &request.tags));
        let ((_, held), stamp, ()) = try_join3(claim, stamp, client.link.announce(target)).await?;
        record.stamp = stamp;
        if let Some(lease) = held {
            lease.store(&record).await?;
        }
        Ok(())
    }
}
