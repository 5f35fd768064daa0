//! The order of an invalidation: the backend first, and then this process.
//!
//! The other way round, a reader could copy the old record from the backend between the two steps.
//! When the backend fails, the backlog stands in for it: the key is distrusted, then dropped.

use std::sync::Arc;

use futures_util::future::join_all;

use super::before_init::{BeforeInit, missing_init};
use super::holders::Holders;
use crate::deps::Flags;
use crate::error::Error;
use crate::remote::Client;
use crate::scope::{Cause, Target, is_tag_prefix};

/// Takes each invalidation to the backend and to this process's holders.
pub(crate) struct Invalidator {
    pub holders: Holders,
    client: Option<Arc<Client>>,
    /// Set in the process that stands in until `init`.
    pub before_init: Option<BeforeInit>,
}

/// Invalidations that the backend does not have yet. Any that are left when this drops, by failure
/// or by cancellation, are deferred.
pub(crate) struct Unsent<'a> {
    invalidator: &'a Invalidator,
    targets: Vec<Target>,
}

impl<'a> Unsent<'a> {
    pub fn new(invalidator: &'a Invalidator, targets: Vec<Target>) -> Self {
        Self { invalidator, targets }
    }

    pub async fn send(mut self) -> Result<(), Error> {
        self.invalidator.invalidate(std::mem::take(&mut self.targets)).await
    }

    /// For a cache whose values stay here, and that has the new one already. Other processes drop theirs.
    pub async fn send_to_others(mut self) -> Result<(), Error> {
        let Invalidator { holders, client, .. } = self.invalidator;
        if self.targets.iter().all(|target| !target.scope.in_backend) {
            self.targets.drain(..).for_each(|target| log(&target));
            return Ok(());
        }
        let Some(client) = client else { return self.send().await };
        let mut outcome = Ok(());
        while let Some(target) = self.targets.last() {
            let sent = async {
                client.link.health.require_up()?;
                client.link.deliver(target).await
            };
            if let Err(error) = sent.await {
                target.scope.counters.own().queued_invalidations.increment();
                client.queue(target.clone());
                outcome = Err(Error::Queued(error));
            }
            log(target);
            // An entry that rests on the old value may have been copied from the backend meanwhile.
            holders.flags.apply(&target.scope.prefix, &target.action);
            self.targets.pop();
        }
        outcome
    }

    pub fn mark_sent(mut self) {
        for target in self.targets.drain(..) {
            self.invalidator.apply(&target);
        }
    }
}

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        for target in self.targets.drain(..) {
            self.invalidator.defer(target);
        }
    }
}

impl Invalidator {
    pub fn new(
        client: Option<Arc<Client>>,
        flags: Arc<Flags>,
        before_init: Option<BeforeInit>,
    ) -> Self {
        Self { holders: Holders::new(flags), client, before_init }
    }

    pub async fn invalidate(&self, targets: Vec<Target>) -> Result<(), Error> {
        let (in_backend, local) = targets.into_iter().partition(|target| target.scope.in_backend);
        Unsent::new(self, local).mark_sent();
        let mut unsent = Unsent::new(self, in_backend);
        let Some(client) = &self.client else {
            return if unsent.targets.is_empty() {
                Ok(())
            } else {
                Err(Error::Queued(missing_init()))
            };
        };
        while !unsent.targets.is_empty() {
            client.link.health.require_up().map_err(Error::Queued)?;
            let start = unsent.targets.len().saturating_sub(client.link.at_once());
            let group = unsent.targets[start..].iter();
            let sent = join_all(group.map(|target| client.link.deliver(target))).await;
            let mut outcome = Ok(());
            for (target, result) in unsent.targets.split_off(start).into_iter().zip(sent) {
                match result {
                    Ok(()) => self.apply(&target),
                    Err(error) => {
                        target.scope.counters.own().backend_errors.increment();
                        unsent.targets.push(target);
                        outcome = Err(Error::Queued(error));
                    }
                }
            }
            outcome?;
        }
        Ok(())
    }

    /// Queues an invalidation that should have been sent at once, and counts that.
    pub fn defer(&self, target: Target) {
        target.scope.counters.own().queued_invalidations.add(target.scope.in_backend.into());
        self.queue(target);
    }

    /// Applies an invalidation here and now, and leaves the backend's part to the backlog.
    pub(super) fn queue(&self, target: Target) {
        if let Some(client) = self.client.as_ref().filter(|_| target.scope.in_backend) {
            client.queue(target.clone());
        }
        self.apply(&target);
    }

    fn apply(&self, target: &Target) {
        log(target);
        target.scope.versions.iter().for_each(|prefix| self.holders.apply(prefix, &target.action));
        if let Some(before_init) = &self.before_init {
            before_init.add(target);
        }
    }
}

fn log(Target { scope, action }: &Target) {
    action.log(&scope.prefix, if is_tag_prefix(&scope.prefix) { Cause::Tag } else { Cause::Key });
}
