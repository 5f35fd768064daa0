//! Second invalidations, which wait for a slow commit or a lagging replica.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::{Clock, Time};
use crate::scope::{Action, Target};

/// Past this many in one cache, its further ones become one clear for each second.
const LIMIT: usize = 250_000;
/// A key's repeats that are due within this part of their delay become one, at the later time. So
/// however busy a key is, it has few, and none is early.
const MERGED_WITHIN: u32 = 8;
/// How many are handed over before other upkeep has its turn.
const AT_ONCE: usize = 1024;

#[derive(Default)]
pub(super) struct Repeats {
    state: Mutex<State>,
    added: Notify,
}

#[derive(Default)]
struct State {
    /// Each with the end of the period in which it is due.
    by_due: BTreeMap<(Time, String), (Target, Time)>,
    /// The repeat that each address has in each period.
    by_period: HashMap<(Time, String), Time>,
    counts: HashMap<Arc<str>, usize>,
}

impl State {
    fn remove(&mut self, place: &(Time, String)) -> Option<Target> {
        let (target, period) = self.by_due.remove(place)?;
        self.by_period.remove(&(period, place.1.clone()));
        let count = self.counts.get_mut(&target.scope.prefix)?;
        *count -= 1;
        if *count == 0 {
            self.counts.remove(&target.scope.prefix);
        }
        if self.by_due.is_empty() {
            self.by_period.shrink_to(0);
        }
        Some(target)
    }

    /// True if it was merged with another.
    fn insert(&mut self, mut due: Time, period: Time, mut target: Target) -> bool {
        let address = target.address();
        let in_period = self.by_period.get(&(period, address.clone())).copied();
        due = due.max(in_period.unwrap_or_default());
        let mut was_merged = false;
        for earlier in in_period.into_iter().chain([due]) {
            if let Some(earlier) = self.remove(&(earlier, address.clone())) {
                target.absorb(&earlier);
                was_merged = true;
            }
        }
        *self.counts.entry(Arc::clone(&target.scope.prefix)).or_default() += 1;
        self.by_period.insert((period, address.clone()), due);
        self.by_due.insert((due, address), (target, period));
        was_merged
    }
}

impl Repeats {
    pub fn add(&self, now: Time, delay: Duration, mut target: Target) {
        let (due, scope) = (now + delay, Arc::clone(&target.scope));
        let period = due.rounded_up(delay / MERGED_WITHIN);
        let mut state = self.state.lock();
        let is_full = state.counts.get(&scope.prefix).is_some_and(|count| *count >= LIMIT);
        let is_forced = if is_full && !state.by_period.contains_key(&(period, target.address())) {
            target.action = Action::Clear;
            let due = due.rounded_up(Duration::from_secs(1));
            !state.insert(due, due, target)
        } else {
            state.insert(due, period, target);
            false
        };
        let is_first = state.by_due.first_key_value().is_some_and(|((first, _), _)| *first >= due);
        drop(state);
        if is_forced {
            scope.report_forced_clear("too many of its keys wait for `again_after`");
        }
        if is_first {
            self.added.notify_one();
        }
    }

    /// Gives each to `send` when it is due. It never returns.
    pub async fn keep_sending(&self, clock: &Clock, send: impl Fn(Target)) {
        loop {
            let now = clock.now();
            match (0..AT_ONCE).try_for_each(|_| self.hand_over_first(now, &send)) {
                Ok(()) => tokio::task::yield_now().await,
                Err(next) => drop(clock.before(next, self.added.notified()).await),
            }
        }
    }

    pub fn last_due_by(&self, limit: Time) -> Option<Time> {
        self.state.lock().by_due.keys().map(|(due, _)| *due).rfind(|due| *due <= limit)
    }

    pub fn hand_over(&self, now: Time, take: impl Fn(Target)) {
        while self.hand_over_first(now, &take).is_ok() {}
    }

    /// If none is due, the error tells when one will be. It stays here until it has been handed
    /// over, so that a shutdown always finds it in one place or the other.
    fn hand_over_first(&self, now: Time, take: impl Fn(Target)) -> Result<(), Time> {
        let (place, target) = match self.state.lock().by_due.first_key_value() {
            None => return Err(Time::NEVER),
            Some(((due, _), _)) if *due > now => return Err(*due),
            Some((place, (target, _))) => (place.clone(), target.clone()),
        };
        take(target);
        self.state.lock().remove(&place);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::key::Key;
    use crate::scope::Scope;

    const DELAY: Duration = Duration::from_secs(8);

    fn at(millis: u64) -> Time {
        Time::ZERO + Duration::from_millis(millis)
    }

    fn due_by(repeats: &Repeats, time: Time) -> Vec<Target> {
        let due = RefCell::new(Vec::new());
        repeats.hand_over(time, |target| due.borrow_mut().push(target));
        due.into_inner()
    }

    fn removal(scope: &Arc<Scope>, key: u64) -> Target {
        Target::new(scope, Action::Remove(Key::Number(key)))
    }

    #[test]
    fn a_busy_key_has_few_repeats_and_none_is_early_or_weakened() {
        let (repeats, scope) = (Repeats::default(), Arc::new(Scope::new("cache", "a", None, true)));
        repeats.add(at(1), DELAY, removal(&scope, 1));
        for millis in 2..=8_000 {
            repeats.add(at(millis), DELAY, Target::new(&scope, Action::Expire(Key::Number(1))));
        }
        assert!(due_by(&repeats, at(8_999)).is_empty());
        assert!(matches!(
            due_by(&repeats, at(9_000))[..],
            [Target { action: Action::Remove(_), .. }]
        ));
        assert_eq!(due_by(&repeats, at(15_999)).len(), 6);
        assert_eq!(due_by(&repeats, at(16_000)).len(), 1);
    }

    #[test]
    fn only_the_cache_with_too_many_is_cleared_and_that_is_counted() {
        let [busy, quiet] = ["a", "b"].map(|name| Arc::new(Scope::new("cache", name, None, true)));
        let repeats = Repeats::default();
        repeats.state.lock().counts.insert(Arc::clone(&busy.prefix), LIMIT);
        for (key, scope) in (0..).zip([&busy, &busy, &quiet]) {
            repeats.add(at(1), DELAY, removal(scope, key));
        }
        let has_key = |target: &Target| target.action.key().is_some();
        assert_eq!(
            due_by(&repeats, Time::NEVER).iter().map(has_key).collect::<Vec<_>>(),
            [true, false]
        );
        assert_eq!([&busy, &quiet].map(|scope| scope.counters.read().forced_clears), [1, 0]);
    }
}
