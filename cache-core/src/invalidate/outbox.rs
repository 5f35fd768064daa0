//! Takes the invalidations that nobody waits for: those that are queued, delayed or held.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::holders::Holders;
use super::open_writes::OpenWrites;
use super::table::{Kind, QUEUED, Row, Table};
use crate::backend::Shard;
use crate::clock::AtomicTime;
use crate::deps::Sources;
use crate::environment::Environment;
use crate::remote::{Client, Part};
use crate::scope::Target;

/// How many keys of one cache may be queued for a shard, and how many may wait for each kind of repeat.
const LIMIT: usize = 250_000;
/// How many may be queued while the shard is down, and won't soon take them. Tags keep the larger
/// limit, since their clear may reach any cache.
const LIMIT_WHILE_DOWN: usize = 10_000;
/// How many may be held.
const LIMIT_OF_HELD: usize = 10_000;

/// A process has one, which all of its caches share.
pub(crate) struct Outbox {
    pub holders: Holders,
    pub open_writes: OpenWrites,
    pub(super) table: Table,
    pub(super) client: Option<Arc<Client>>,
    pub(super) env: Arc<Environment>,
    /// True in the process that stands in until `init`.
    pub is_before_init: bool,
    /// In that process, where invalidations go once `init` has run.
    pub(super) successor: OnceLock<Box<dyn Fn(Target) + Send + Sync>>,
    pub(super) next_error_log: AtomicTime,
    /// Wakes the sender.
    pub(super) added: Notify,
    /// Started with the first row, since many programs never have one.
    sender: OnceLock<Option<AbortHandle>>,
}

impl Outbox {
    pub fn new(
        client: Option<Arc<Client>>,
        sources: Arc<Sources>,
        env: Arc<Environment>,
        is_before_init: bool,
    ) -> Arc<Self> {
        let outbox = Arc::new(Self {
            holders: Holders::new(sources),
            open_writes: OpenWrites::default(),
            table: Table::default(),
            client,
            env,
            is_before_init,
            successor: OnceLock::new(),
            next_error_log: AtomicTime::default(),
            added: Notify::new(),
            sender: OnceLock::new(),
        });
        if let Some(client) = &outbox.client {
            let outbox = Arc::downgrade(&outbox);
            let queue = move |part| {
                if let Some(outbox) = outbox.upgrade() {
                    outbox.queue_part(part);
                }
            };
            client.link.queue.get_or_init(|| Box::new(queue));
        }
        outbox
    }

    /// Applies an invalidation in this process now, and tells the backend in the background.
    pub(super) fn queue(self: &Arc<Self>, target: &Target) {
        // Queued first, or a reader could replace its dropped copy with the backend's old record.
        if target.scope.in_backend && (self.client.is_some() || self.is_before_init) {
            self.queue_part(Part::whole(target.clone()));
        }
        self.apply(target);
    }

    fn queue_part(self: &Arc<Self>, part: Part) {
        let is_key = part.target.action.key().is_some();
        self.add_part(
            if is_key { Kind::QueuedKey } else { Kind::QueuedClear },
            part,
            Duration::ZERO,
        );
    }

    /// Adds a row that is due after `delay`.
    pub(super) fn add(self: &Arc<Self>, kind: Kind, target: &Target, delay: Duration) {
        self.add_part(kind, Part::whole(target.clone()), delay);
    }

    fn add_part(self: &Arc<Self>, kind: Kind, part: Part, delay: Duration) {
        let is_tag = part.target.is_tag();
        let limit = match kind {
            // The journal bounds these.
            _ if part.target.scope.is_replayed => usize::MAX,
            Kind::QueuedKey if !is_tag && self.is_down(&part.shard) => LIMIT_WHILE_DOWN,
            // A clear of the tags would end the tagged entries of every cache.
            Kind::Held if is_tag => usize::MAX,
            Kind::Held => LIMIT_OF_HELD,
            _ => LIMIT,
        };
        let is_next = self.table.add(Row::new(kind, part, self.env.now(), delay), limit);
        let waits_for_init = self.is_before_init && QUEUED.contains(&kind);
        if is_next && !waits_for_init {
            self.sender.get_or_init(|| self.env.spawn_upkeep(Arc::clone(self).keep_sending()));
            self.added.notify_one();
        }
    }

    /// This process's part of an invalidation.
    pub(super) fn apply(&self, target: &Target) {
        target.log();
        for prefix in &target.scope.versions {
            self.holders.apply(prefix, &target.action);
        }
        if self.is_before_init {
            self.pass_on(target);
        }
    }

    pub(super) fn is_down(&self, shard: &Shard) -> bool {
        self.client.as_ref().is_none_or(|client| client.link.is_down(shard))
    }

    /// Nothing more is sent in the background, as after a crash.
    pub fn stop(&self) {
        if let Some(sender) = self.sender.get_or_init(|| None) {
            sender.abort();
        }
    }
}
