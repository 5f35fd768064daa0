//! Which hits are audited, and whether the entry of one still stands.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::backend::Presence;
use crate::clock::Time;
use crate::deps::{Dependencies, Proof, Validity};
use crate::engine::{Outcome, OwnedQuery, Trouble, UNFOLLOWED_FOR};
use crate::entry::{Entry, Meta};
use crate::hooks::{Cacheable, MakeNone};
use crate::read::{self, Accept, Caller};
use crate::records::bloom;
use crate::suspects::Suspect;

/// A hit that is to be audited.
pub(crate) struct Hit {
    pub(super) query: OwnedQuery,
    pub entry: Arc<Entry>,
    /// The Bloom filter has answered, and `entry` only stands for that.
    pub(super) is_filtered: bool,
    pub(super) suspect: Option<Arc<Suspect>>,
}

impl Hit {
    /// `none` makes the value for a key that the Bloom filter rejects.
    #[inline]
    pub fn pick<V: Cacheable>(
        caller: &Caller<'_>,
        outcome: &Outcome,
        none: Option<MakeNone<V>>,
    ) -> Option<Self> {
        if !caller.query.engine.local.sampler.audits() {
            return None;
        }
        Self::pick_sampled(caller, outcome, &|| {
            let meta = Meta::new(Time::NEVER, Time::NEVER, true);
            Some(Entry::new(caller.query.key(), meta, Validity::NONE, none?()?))
        })
    }

    fn pick_sampled(
        caller: &Caller<'_>,
        outcome: &Outcome,
        absence: &dyn Fn() -> Option<Arc<Entry>>,
    ) -> Option<Self> {
        let (query, engine) = (caller.query, caller.query.engine);
        let entry = match outcome {
            _ if !caller.had_plain_hit() || engine.auditor.has_stopped() => None,
            Outcome::Fresh(entry) => Some(Some(entry)),
            Outcome::Filtered => Some(None),
            Outcome::Stale(_) | Outcome::Failed(_) | Outcome::Refused(..) => None,
        }?;
        let now = engine.clock().now();
        let suspect = engine.auditor.suspect(query.key());
        let next_call = suspect.as_ref().map_or(Time::NEVER, |it| it.next_call.get());
        if let Some(entry) = entry {
            entry.meta.is_suspect.store(next_call < Time::NEVER, Relaxed);
        }
        let is_sampled = engine.local.sampler.picks_for_audit();
        let is_due = engine.process.is_audited_strictly() || next_call <= now;
        // A value that was put may never have come from the body. The other two are known to be
        // unreliable, and one that is about to end must not be held up.
        let may_differ = |entry: &Arc<Entry>| {
            entry.meta.is_put()
                || entry.validity().is_provisional()
                || engine.lifetimes.deadline_of(&entry.meta, entry.validity())
                    <= now + UNFOLLOWED_FOR
        };
        if !(if suspect.is_some() { is_due } else { is_sampled }) || entry.is_some_and(may_differ) {
            return None;
        } else if !query.values.can_compare() {
            let message = "its values can't be compared, so it is not audited; derive `PartialEq` or \
                           `Serialize` for them and call `comparable()` on a builder, or set `audit` to false";
            engine.report.warn(Trouble::IgnoredOption, message);
            return None;
        }
        let is_filtered = entry.is_none();
        let entry = entry.cloned().or_else(absence)?;
        Some(Self { query: query.to_owned(), entry, is_filtered, suspect })
    }

    /// What changes with any invalidation that would reach the entry. `None` if one has done so already.
    pub(super) async fn watch(&self) -> Option<Arc<Dependencies>> {
        let query = self.query.query();
        let engine = query.engine;
        let key = engine.public_key(query.key());
        let key = engine.process.sources.watch(&engine.scope.prefix, Some(&key), false);
        let watch = Dependencies::new();
        for source in [key].iter().chain(&query.watch_plain_key(false)) {
            watch.add(source, Proof::Unneeded);
        }
        self.entry.validity().dependencies.iter().for_each(|it| watch.add_nested(it, true));
        watch.finish();
        // Asked once it is watched, so that one of the two sees each invalidation.
        self.still_stands().await.then_some(watch)
    }

    async fn still_stands(&self) -> bool {
        let query = self.query.query();
        if self.is_filtered {
            let Some(client) = query.engine.client() else {
                return bloom::rejects_locally(query.engine, query.key());
            };
            let presence = client.link.filter_presence(&query.engine.scope, query.key()).await;
            return matches!(presence, Ok(Some(Presence::Absent)));
        }
        let now = read::peek(&mut Caller::for_reload(query, Accept::Fresh)).await;
        let record = self.entry.meta.record;
        now.as_ref().and_then(Outcome::entry).is_some_and(|now| {
            Arc::ptr_eq(now, &self.entry) || (record != 0 && now.meta.record == record)
        })
    }

    /// The least and the most that its entry's age can be. A record doesn't tell it exactly.
    pub(super) fn age(&self, now: Time) -> Option<(Duration, Duration)> {
        self.query.engine.lifetimes.age_of(&self.entry.meta, now)
    }
}
