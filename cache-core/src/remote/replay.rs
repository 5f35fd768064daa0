//! Turns a stretch of the journal into the parts that repeat it on one shard.
//!
//! A key's last notice tells which `put` may stay, so their order must be the server's. That is the
//! order in which they were heard. An own one that was not heard came after all that were.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::journal::Entry;
use super::part::{Part, Reach};
use crate::backend::{Purpose, Shard};

/// `maybe_lost` are to be repeated. The `later` ones count only for the same keys.
pub(super) fn parts(maybe_lost: &[&Entry], later: &[&Entry], shard: &Shard) -> Vec<Part> {
    let identity = |it: &Entry| (it.notice.origin, it.notice.address().to_owned());
    let all = || {
        let maybe_lost = maybe_lost.iter().map(|entry| (*entry, true));
        maybe_lost.chain(later.iter().map(|entry| (*entry, false)))
    };
    let heard: HashSet<_> = all().filter(|it| !it.0.is_own).map(|it| identity(it.0)).collect();
    let mut entries: Vec<_> = all().collect();
    // An own one that was heard only marks its key as wanted.
    let is_placed = |entry: &Entry| !entry.is_own || !heard.contains(&identity(entry));
    entries.sort_by_key(|(entry, _)| entry.is_own);

    let mut by_key = BTreeMap::<_, History>::new();
    for (entry, is_maybe_lost) in entries {
        for part in Part::of_notice(&entry.notice, shard) {
            let key = (Arc::clone(&part.target.scope.prefix), part.target.address());
            let history = by_key.entry(key).or_default();
            history.is_maybe_lost |= is_maybe_lost;
            if is_placed(entry) {
                history.add(entry, part);
            }
        }
    }
    by_key.into_values().filter(|it| it.is_maybe_lost).filter_map(|it| it.part).collect()
}

/// What one key's notices add up to.
#[derive(Default)]
struct History {
    part: Option<Part>,
    /// The origin of a `put` that has seized the key since.
    seized_by: Option<u64>,
    is_maybe_lost: bool,
}

impl History {
    /// A `put` takes effect when it seizes its key. Its second notice may come after a later removal.
    fn add(&mut self, Entry { notice, is_own, .. }: &Entry, mut part: Part) {
        let is_newest_put = match notice.purpose() {
            Purpose::Seizure => return self.seized_by = Some(notice.origin),
            // A retry of a part has no sender.
            Purpose::Put(_) => {
                self.seized_by.take_if(|origin| notice.is_from(*origin)).is_some()
                    || (*is_own && !notice.is_from(0))
            }
            Purpose::Precaution(_) => false,
            Purpose::Removal(_) => {
                self.seized_by.take_if(|_| part.reach != Reach::Dependents);
                false
            }
        };
        self.part.iter().filter(|_| !is_newest_put).for_each(|earlier| part.absorb(earlier));
        self.part = Some(part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Purpose::{Precaution, Put, Removal, Seizure};
    use crate::backend::{Change, Notice};
    use crate::clock::Time;

    fn entry(is_own: bool, purpose: Purpose) -> Entry {
        let notice = Notice::new(Change::Invalidated, "cache:a:v5:1");
        let notice = Notice { origin: Notice::origin_from(1), ..notice }.with_purpose(purpose);
        Entry { notice, at: Time::ZERO, is_own }
    }

    fn reach(maybe_lost: &[Entry], later: &[Entry]) -> Option<Reach> {
        let [maybe_lost, later] = [maybe_lost, later].map(|it| it.iter().collect::<Vec<_>>());
        parts(&maybe_lost, &later, &Shard::WHOLE).pop().map(|part| part.reach)
    }

    #[test]
    fn only_a_put_that_came_last_on_the_server_stays() {
        let (own, heard) = (|it| entry(true, it), |it| entry(false, it));
        let (all, spares) = (Some(Reach::All), |digest| Some(Reach::AllButPut(digest)));
        assert_eq!(reach(&[own(Put(1)), heard(Put(1)), heard(Removal(1))], &[]), all);
        let [removal, put] =
            [[own(Removal(1)), heard(Removal(1))], [heard(Seizure), heard(Put(2))]];
        assert_eq!(reach(&removal, &put), spares(2));
        assert_eq!(reach(&removal[..1], &put), all, "the removal was never heard");
        assert_eq!(reach(&[heard(Seizure), heard(Removal(1)), heard(Put(2))], &[]), all);
        assert_eq!(reach(&[heard(Put(1)), heard(Precaution(1))], &[]), spares(1));
        assert_eq!(reach(&[heard(Seizure)], &[]), None);
        assert_eq!(reach(&[], &[heard(Removal(1))]), None);
    }
}
