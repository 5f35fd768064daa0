//! `refresh_ahead`: one task for each cache, which reloads the keys in use before they expire.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::Span;

use super::Engine;
use super::reload::Job;
use super::turn::{Request, Want};
use crate::clock::Time;
use crate::entry::Entry;
use crate::key::Key;

/// A key is reloaded when this share of `ttl` is left.
const LEAD: u32 = 5;
const SHORTEST_DELAY: Duration = Duration::from_millis(5);
/// The limit on keys where `capacity` is a weight.
const WEIGHTED_KEYS: u64 = 10_000;

type MakeJob = Box<dyn Fn() -> Job + Send>;

struct WarmKey {
    request: Request,
    /// It owns the caller's arguments, whose `Clone` or `Drop` may come back here. So it is never
    /// called or dropped under the plan's lock.
    make_job: Arc<Mutex<MakeJob>>,
    last_read: Time,
    due: Time,
}

#[derive(Default)]
struct Plan {
    keys: HashMap<Key, WarmKey>,
    by_due: BTreeSet<(Time, Key)>,
    running: bool,
}

impl Plan {
    /// Moves a key to `due`, or without one takes it out.
    fn set_due(&mut self, key: &Key, due: Option<Time>) -> Option<WarmKey> {
        let warm = self.keys.get_mut(key)?;
        self.by_due.remove(&(warm.due, key.clone()));
        match due {
            Some(due) => {
                warm.due = due;
                self.by_due.insert((due, key.clone()));
                None
            }
            None => self.keys.remove(key),
        }
    }

    fn next_due(&self) -> Time {
        self.by_due.first().map_or(Time::NEVER, |(due, _)| *due)
    }
}

#[derive(Default)]
pub(super) struct Schedule {
    plan: Mutex<Plan>,
    changed: Notify,
}

impl Schedule {
    pub fn clear(&self) {
        let mut plan = self.plan.lock();
        plan.by_due.clear();
        let keys = std::mem::take(&mut plan.keys);
        drop(plan);
        drop(keys);
        self.changed.notify_one();
    }
}

/// Lets the task be started again if its runtime goes away.
struct Running(Option<Arc<Engine>>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(engine) = &self.0 {
            engine.schedule.plan.lock().running = false;
        }
    }
}

impl Engine {
    /// When to reload `entry`. Absences and values that were not kept are left to expire.
    fn due(&self, entry: &Entry, now: Time) -> Option<Time> {
        let left = entry.meta.fresh_until.get() - now;
        let delay = left - left.min(self.ttl()) / LEAD;
        (!entry.meta.absent && entry.meta.is_kept(now)).then(|| now + delay.max(SHORTEST_DELAY))
    }

    /// Notes a read that missed the fast path. True if the key is to be kept warm, and is not yet.
    pub fn needs_warming(&self, key: &Key, entry: &Entry) -> bool {
        let now = self.clock.now();
        let mut plan = self.schedule.plan.lock();
        let has_room = (plan.keys.len() as u64) < self.most_warm_keys();
        match plan.keys.get_mut(key) {
            Some(warm) => {
                warm.last_read = now;
                false
            }
            None => has_room && self.is_enabled() && self.due(entry, now).is_some(),
        }
    }

    fn most_warm_keys(&self) -> u64 {
        if self.policy.weighted { WEIGHTED_KEYS } else { self.policy.capacity }
    }

    pub fn keep_warm(self: &Arc<Self>, request: Request, entry: &Entry, make_job: MakeJob) {
        let (key, make_job) = (request.key.clone(), Arc::new(Mutex::new(make_job)));
        let warm = WarmKey { request, make_job, last_read: self.clock.now(), due: Time::NEVER };
        let mut plan = self.schedule.plan.lock();
        if !plan.keys.contains_key(&key) {
            plan.keys.insert(key.clone(), warm);
        }
        let was_running = std::mem::replace(&mut plan.running, true);
        drop(plan);
        self.reschedule(&key, Some(entry));
        if !was_running {
            let running = Running(Some(Arc::clone(self)));
            self.process.spawn_here(Arc::clone(self).refresh_until_idle(running));
        }
    }

    /// Plans a warm key's next reload from its newest entry.
    pub fn reschedule(&self, key: &Key, entry: Option<&Entry>) {
        let due = entry.and_then(|entry| self.due(entry, self.clock.now()));
        let mut plan = self.schedule.plan.lock();
        let earliest = plan.next_due();
        let _removed = plan.set_due(key, due);
        if plan.next_due() < earliest {
            self.schedule.changed.notify_one();
        }
        drop(plan);
    }

    async fn refresh_until_idle(self: Arc<Self>, mut running: Running) {
        while let Some(next) = self.start_next_refresh() {
            match next <= self.clock.now() {
                true => tokio::task::coop::consume_budget().await,
                false => drop(self.clock.before(next, self.schedule.changed.notified()).await),
            }
        }
        running.0 = None;
    }

    /// Handles the first key if it is due, and tells when to look again. `None` ends the task.
    fn start_next_refresh(self: &Arc<Self>) -> Option<Time> {
        let now = self.clock.now();
        let mut plan = self.schedule.plan.lock();
        let Some((due, key)) = plan.by_due.first().cloned() else {
            plan.running = !plan.keys.is_empty();
            return plan.running.then_some(Time::NEVER);
        };
        if now < due {
            return Some(due);
        }
        let warm = plan.keys.get_mut(&key)?;
        if let Some(copy) = self.local.as_ref().and_then(|local| local.get(&key)) {
            warm.last_read = warm.last_read.max(copy.meta.last_read.get());
        }
        if now - warm.last_read > self.policy.keep_warm {
            let _removed = plan.set_due(&key, None);
            drop(plan);
            return Some(now);
        }
        let lead = self.ttl() / LEAD;
        let reload = self.reserve_reload(&warm.request, Want::FreshFor(lead));
        let make_job = Arc::clone(&warm.make_job);
        // A reload that succeeds plans the next. This is the retry for one that does not.
        plan.set_due(&key, Some(now + (lead / 4).max(SHORTEST_DELAY)));
        drop(plan);
        if let Some(reload) = reload {
            reload.spawn(make_job.lock()(), Span::none());
        }
        Some(now)
    }
}
