//! Which connections may be read from. A new one may lead to a server that has gone back in time, so
//! reads wait until `watch.rs` has looked at it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::backend::Shard;
use crate::clock::Time;

/// How long a shard counts as cold once it has come back without its entries.
const COLD_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Trust {
    /// By the anchor of each shard.
    shards: RwLock<BTreeMap<Box<str>, Trusted>>,
    /// The first one's connection, so that a backend with one shard needs no lock.
    first: AtomicU64,
    /// Notified after each look at a shard, however it ended.
    pub(super) has_looked: Notify,
    /// Notified when a trusted connection turns out to have led to a server that went far back.
    pub has_copied_old_records: Notify,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Trusted {
    pub connection: u64,
    pub failed_looks: u64,
    /// A caller waits for the next look.
    pub is_awaited: bool,
    cold_until: Time,
}

impl Trust {
    pub(super) fn has(&self, connection: u64) -> bool {
        connection != 0
            && (connection == self.first.load(SeqCst)
                || self.shards.read().values().any(|it| it.connection == connection))
    }

    pub(super) fn of(&self, anchor: &str) -> Trusted {
        self.shards.read().get(anchor).copied().unwrap_or_default()
    }

    pub(super) fn change<R>(&self, anchor: &str, change: impl FnOnce(&mut Trusted) -> R) -> R {
        self.change_all(|shards| change(shards.entry(anchor.into()).or_default()))
    }

    fn change_all<R>(&self, change: impl FnOnce(&mut BTreeMap<Box<str>, Trusted>) -> R) -> R {
        let mut shards = self.shards.write();
        let result = change(&mut shards);
        self.first.store(shards.values().next().map_or(0, |it| it.connection), SeqCst);
        result
    }

    pub(super) fn forget(&self, anchor: &str) {
        self.change_all(|shards| shards.remove(anchor));
    }

    pub(super) fn set_emptied_at(&self, shard: &Shard, time: Option<Time>) {
        self.change(shard.anchor(), |it| {
            it.cold_until = time.map_or(Time::ZERO, |it| it + COLD_FOR)
        });
    }

    pub(super) fn is_cold(&self, shard: &Shard, now: Time) -> bool {
        now < self.of(shard.anchor()).cold_until
    }
}
