//! Second invalidations, which wait for a slow commit or a lagging replica.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Node;
use crate::clock::Time;
use crate::scope::{Action, Target};

/// Past this many, further ones become one clear for each cache and second.
const LIMIT: usize = 10_000;

#[derive(Default)]
pub(super) struct Reminders {
    by_due: Mutex<BTreeMap<(Time, String), Target>>,
    /// Set when the task that sends them is started.
    added: OnceLock<Arc<Notify>>,
}

impl Reminders {
    pub fn take_all(&self) -> impl Iterator<Item = Target> + use<> {
        std::mem::take(&mut *self.by_due.lock()).into_values()
    }

    /// Those that are due, and when the next one is.
    fn take_due(&self, now: Time) -> (Vec<Target>, Time) {
        let mut by_due = self.by_due.lock();
        let mut due = Vec::new();
        while let Some(first) = by_due.first_entry() {
            if first.key().0 > now {
                return (due, first.key().0);
            }
            due.push(first.remove());
        }
        (due, Time::NEVER)
    }
}

impl Node {
    pub fn invalidate_after(self: &Arc<Self>, delay: Duration, mut target: Target) {
        let mut due = self.env.now() + delay;
        let mut by_due = self.reminders.by_due.lock();
        if by_due.len() >= LIMIT {
            target.action = Action::Clear;
            due = due.next_whole_second();
        }
        let place = (due, target.address());
        if let Some(earlier) = by_due.get(&place) {
            target.absorb(earlier);
        }
        by_due.insert(place, target);
        drop(by_due);
        self.reminders.added.get_or_init(|| self.start_reminding()).notify_one();
    }

    fn start_reminding(self: &Arc<Self>) -> Arc<Notify> {
        let added = Arc::new(Notify::new());
        let (weak, env, signal) = (Arc::downgrade(self), self.env.clone(), added.clone());
        self.spawn(async move {
            while let Some(node) = weak.upgrade() {
                let (due, next) = node.reminders.take_due(env.now());
                // Whatever fails is queued.
                let _ = node.invalidate(due).await;
                drop(node);
                env.clock.before(next, signal.notified()).await;
            }
        });
        added
    }
}
