//! Drops the entries that have ended, though no call comes.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;

use super::endings::Removal;
use super::eviction::Eviction;
use super::expiry::earliest;
use super::removed::Removed;
use super::slot::deadline_of;
use super::table::EntryId;
use super::tier::Tier;
use crate::clock::Time;
use crate::environment::Environment;

/// The wait before each sweep, so that one sweep takes many entries. An entry is dropped within
/// twice this.
const PAUSE: Duration = Duration::from_millis(400);
/// How many entries are looked at before others get their shard's lock.
const AT_ONCE: usize = 128;

/// One tier's task, which ends when this is dropped.
pub(crate) struct Sweeper(Option<AbortHandle>);

impl Sweeper {
    pub fn start<O: Send + Sync + 'static>(tier: &Arc<Tier<O>>, env: &Arc<Environment>) -> Self {
        Self(env.spawn_sweeper(keep_sweeping(Arc::clone(tier), Arc::clone(env))))
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        if let Some(task) = &self.0 {
            task.abort();
        }
    }
}

async fn keep_sweeping<O>(tier: Arc<Tier<O>>, env: Arc<Environment>) {
    loop {
        env.sweeper_wait(tier.next_sweep.get(), tier.inbox.wake.notified()).await;
        let now = env.sweeper_now();
        tokio::time::sleep(PAUSE).await;
        tier.sweep(now);
    }
}

impl<O, E: Eviction> Tier<O, E> {
    /// Drops the entries that had ended by `now`, and those that an invalidation has reached.
    pub(super) fn sweep(&self, now: Time) {
        for of_shard in self.inbox.take_all().chunk_by(|left, right| left >> 32 == right >> 32) {
            for numbers in of_shard.chunks(AT_ONCE) {
                let ids = numbers.iter().filter_map(|number| NonZeroU32::new(*number as u32));
                self.review((numbers[0] >> 32) as usize, ids.map(EntryId), now);
            }
        }
        if self.next_sweep.get() <= now {
            self.next_sweep.set(Time::NEVER);
            (0..self.shards.len()).for_each(|shard| self.sweep_shard(shard, now));
        }
    }

    fn sweep_shard(&self, number: usize, now: Time) {
        let needs_scan = self.shards.lock(number).private().expiry.restart_if_past_horizon(now);
        if needs_scan {
            let deadlines = self.shards.read(number, |entries| {
                entries.iter().map(|(id, entry)| (deadline_of(entry), id)).collect()
            });
            let (deadlines, horizon) = earliest(deadlines, now);
            self.shards.lock(number).private().expiry.add_scanned(deadlines, horizon);
        }
        loop {
            let mut shard = self.shards.lock(number);
            let expiry = &mut shard.private().expiry;
            let due: Vec<_> = std::iter::from_fn(|| expiry.pop_due(now)).take(AT_ONCE).collect();
            if due.is_empty() {
                return self.next_sweep.lower(expiry.next_due());
            }
            drop(shard);
            self.review(number, due.into_iter(), now);
        }
    }

    /// Drops those that have ended. The others get their present deadline listed: a key may have been
    /// reloaded, read in time under `idle`, or only made stale.
    fn review(&self, shard: usize, ids: impl Iterator<Item = EntryId>, now: Time) {
        let mut removed = Removed::default();
        let mut slot = self.slot(shard, 0, &mut removed);
        for id in ids {
            match slot.shard.data().find_id(id).map(|(_, entry)| deadline_of(entry)) {
                Some(deadline) if deadline <= now => {
                    slot.remove_by_id(id, Removal::Sweep, |_| true)
                }
                Some(deadline) => slot.watch_deadline(id, deadline),
                None => {}
            }
        }
    }
}
