//! The pace of rechecks: the loads that take the backend's place while it can't confirm a copy.
//!
//! Every copy in use comes due within `local_ttl` of an outage. Unpaced, their loads would be the
//! avalanche that the copies are there to stop.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Time;
use crate::key::Key;

/// The shortest time between two loads of one key.
const INTERVAL: Duration = Duration::from_secs(1);

/// The most rechecks that run at once, without `max_loads`.
pub(super) const MOST_AT_ONCE: usize = 10;

#[derive(Default)]
pub(crate) struct Rechecks(Mutex<State>);

#[derive(Default)]
struct State {
    not_before: HashMap<Key, Time>,
    next_purge: Time,
}

impl Rechecks {
    /// `loaded_at` is when the key was last loaded without the backend, if that is known.
    pub fn is_due(&self, key: &Key, loaded_at: Option<Time>, now: Time) -> bool {
        loaded_at.is_none_or(|loaded_at| loaded_at + INTERVAL <= now)
            && self.0.lock().not_before.get(key).is_none_or(|time| *time <= now)
    }

    pub fn begin(&self, key: &Key, now: Time) {
        let State { not_before, next_purge } = &mut *self.0.lock();
        if *next_purge <= now {
            not_before.retain(|_, time| now < *time);
            not_before.shrink_to_fit();
            *next_purge = now + INTERVAL;
        }
        not_before.insert(key.clone(), now + INTERVAL);
    }
}
