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

    /// Hands over those that are due, and tells when the next one is. Each stays here until it has
    /// been handed over, so that a shutdown always finds it in one place or the other.
    fn hand_over(&self, now: Time, take: impl Fn(Target)) -> Time {
        loop {
            let first =
                self.by_due.lock().first_key_value().map(|(at, it)| (at.clone(), it.clone()));
            match first {
                None => return Time::NEVER,
                Some(((due, _), _)) if due > now => return due,
                Some((place, target)) => {
                    take(target);
                    self.by_due.lock().remove(&place);
                }
            }
        }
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
                let next = node.reminders.hand_over(env.now(), |target| node.queue(target));
                drop(node);
                env.clock.before(next, signal.notified()).await;
            }
        });
        added
    }
}
