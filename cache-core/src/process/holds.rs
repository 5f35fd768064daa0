//! The keys, tags and caches that a transaction has written, whose end Seawall can't see.
//!
//! Its commit may come at any time. So while a target is **held** it is invalidated again and again,
//! and a load of it that is handed a connection is its caller's alone, since it may see the
//! transaction's own rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::{Clock, Time};
use crate::deps::Source;
use crate::scope::{Action, Target};

/// With its delivery, this keeps an old row from lasting a second past the commit.
const INTERVAL: Duration = Duration::from_millis(750);

/// Past this many keys of one cache, the whole cache is held.
const MOST_KEYS: usize = 10_000;

/// By address: each target, and until when it is held.
type Held = BTreeMap<String, (Target, Time)>;

#[derive(Default)]
pub(crate) struct Holds {
    by_prefix: Mutex<BTreeMap<Arc<str>, Held>>,
    /// Lets a hit skip the lock. It changes only under the lock.
    in_use: AtomicBool,
    added: Notify,
}

impl Holds {
    /// It is invalidated at each interval, and for the last time at the first one after `until`.
    pub(super) fn add(&self, mut target: Target, mut until: Time) {
        let mut by_prefix = self.by_prefix.lock();
        let held = by_prefix.entry(Arc::clone(&target.scope.prefix)).or_default();
        let is_key = target.action.key().is_some() && !target.is_tag();
        if is_key && held.len() >= MOST_KEYS && !held.contains_key(&target.address()) {
            target.action = Action::Clear;
            if !held.contains_key(&target.address()) {
                target.scope.report_forced_clear(
                    "too many of its keys are written outside `seawall::transaction`",
                );
            }
        }
        let address = target.address();
        if let Some((earlier, earlier_until)) = held.get(&address) {
            target.absorb(earlier);
            until = until.max(*earlier_until);
        }
        held.insert(address, (target, until));
        self.in_use.store(true, SeqCst);
        self.added.notify_one();
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.in_use.load(SeqCst)
    }

    pub fn covers(&self, source: &Source, now: Time) -> bool {
        let by_prefix = self.by_prefix.lock();
        let Some(held) = by_prefix.get(&source.prefix) else { return false };
        let is_held = |address: &str| held.get(address).is_some_and(|(_, until)| now < *until);
        is_held(&source.prefix) || is_held(&source.address())
    }

    /// The targets of each cache. Those whose time has passed are let go.
    pub(super) fn due(&self, now: Time) -> Vec<Vec<Target>> {
        let mut by_prefix = self.by_prefix.lock();
        let targets =
            |held: &Held| held.values().map(|(it, _)| it.clone().sparing_puts()).collect();
        let due = by_prefix.values().map(targets).collect();
        by_prefix.retain(|_, held| {
            held.retain(|_, (_, until)| now < *until);
            !held.is_empty()
        });
        self.in_use.store(!by_prefix.is_empty(), SeqCst);
        due
    }

    /// Gives the targets to `send` at each interval. It never returns.
    pub(super) async fn keep_sending<F: Future>(
        &self,
        clock: &Clock,
        send: impl Fn(Vec<Target>) -> F,
    ) {
        loop {
            self.added.notified().await;
            let mut last = clock.now();
            while !self.is_empty() {
                clock.sleep_until(last + INTERVAL).await;
                last = clock.now();
                join_all(self.due(last).into_iter().map(&send)).await;
            }
        }
    }
}
