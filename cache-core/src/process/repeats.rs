//! Second invalidations, which wait for a slow commit or a lagging replica.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::{Clock, Time};
use crate::scope::{Action, Target};

/// Past this many, further ones become one clear for each cache and second.
const LIMIT: usize = 10_000;

#[derive(Default)]
pub(super) struct Repeats {
    by_due: Mutex<BTreeMap<(Time, String), Target>>,
    added: Notify,
}

impl Repeats {
    pub fn add(&self, mut due: Time, mut target: Target) {
        let mut by_due = self.by_due.lock();
        if by_due.len() >= LIMIT {
            target.action = Action::Clear;
            due = due.next_whole_second();
        }
        let place = (due, target.address());
        if let Some(earlier) = by_due.get(&place) {
            target.absorb(earlier);
        }
        by_due.insert(place, target);
        self.added.notify_one();
    }

    /// Gives each to `send` when it is due. It never returns.
    pub async fn keep_sending(&self, clock: &Clock, send: impl Fn(Target)) {
        loop {
            let next = self.hand_over(clock.now(), &send);
            clock.before(next, self.added.notified()).await;
        }
    }

    pub fn last_due_by(&self, limit: Time) -> Option<Time> {
        self.by_due.lock().keys().map(|(due, _)| *due).rfind(|due| *due <= limit)
    }

    /// Hands over those that are due, and tells when the next one is. Each stays here until it has
    /// been handed over, so that a shutdown always finds it in one place or the other.
    pub fn hand_over(&self, now: Time, take: impl Fn(Target)) -> Time {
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
