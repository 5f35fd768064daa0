//! The order of an invalidation: the backend first, and then this process.
//!
//! The other way round, a reader could copy the old entry from the backend between the two steps.
//! When the backend fails, the backlog stands in for it: the key is distrusted, then dropped.

use std::sync::{Arc, Weak};

use futures_util::future::join_all;

use super::{Copies, Node};
use crate::error::Error;
use crate::key::encode;
use crate::scope::{Action, Target};

const AT_ONCE: usize = 128;

/// Invalidations that the backend does not have yet. Any that are left when this drops, by failure
/// or by cancellation, are deferred.
pub(crate) struct Unsent<'a> {
    node: &'a Node,
    targets: Vec<Target>,
}

impl<'a> Unsent<'a> {
    pub fn new(node: &'a Node, targets: Vec<Target>) -> Self {
        Self { node, targets }
    }

    pub fn mark_sent(mut self) {
        for target in self.targets.drain(..) {
            self.node.apply(target.scope.prefix.as_str(), &target.action);
        }
    }
}

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        for target in self.targets.drain(..) {
            self.node.defer(target);
        }
    }
}

impl Node {
    /// `None` for a tag that is too long for anything to have been cached under it.
    pub fn tag_target(&self, tag: &str) -> Option<Target> {
        let tag = encode(tag, self.settings.max_key_bytes).ok()?;
        Some(Target::new(&self.tag_scope, Action::Remove(tag)))
    }

    pub async fn invalidate(&self, targets: Vec<Target>) -> Result<(), Error> {
        let (shared, local) = targets.into_iter().partition(|target| target.scope.shared);
        Unsent::new(self, local).mark_sent();
        let mut unsent = Unsent::new(self, shared);
        let Some(remote) = &self.remote else {
            return Ok(());
        };
        while !unsent.targets.is_empty() {
            remote.health.require_up().map_err(Error::Queued)?;
            let start = unsent.targets.len().saturating_sub(AT_ONCE);
            let group = unsent.targets[start..].iter();
            let sent = join_all(group.map(|target| remote.deliver(target))).await;
            let mut outcome = Ok(());
            for (target, result) in unsent.targets.split_off(start).into_iter().zip(sent) {
                match result {
                    Ok(()) => self.apply(target.scope.prefix.as_str(), &target.action),
                    Err(error) => {
                        target.scope.counters.backend_errors.increment();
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
        target.scope.counters.queued_invalidations.add(target.scope.shared.into());
        self.queue(target);
    }

    /// Applies an invalidation here and now, and leaves the backend's part to the backlog.
    pub(super) fn queue(&self, target: Target) {
        if let Some(remote) = self.remote.as_ref().filter(|_| target.scope.shared) {
            remote.backlog.push(target.clone());
        }
        self.apply(target.scope.prefix.as_str(), &target.action);
    }

    pub(super) fn apply(&self, prefix: &str, action: &Action) {
        let holders = alive(self.copies.read().get(prefix).into_iter().flatten());
        holders.iter().for_each(|holder| holder.apply(action));
    }

    pub(super) fn drop_copies_after_gap(&self) {
        let holders = alive(self.copies.read().values().flatten());
        holders.iter().for_each(|holder| holder.after_gap());
    }
}

fn alive<'a>(holders: impl Iterator<Item = &'a Weak<dyn Copies>>) -> Vec<Arc<dyn Copies>> {
    holders.filter_map(Weak::upgrade).collect()
}
