//! Tells the backend that a record under `idle` was read, by storing it again with a later end.
//!
//! That takes the cell's lease as a load does, and stores the record that the claim found. So an
//! invalidation either comes first and leaves nothing to store, or fences the store.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::leases::Leases;
use super::link::Link;
use crate::backend::{Claim, ClaimMode, Record, Result};
use crate::clock::Time;
use crate::codec::{Extras, Reserve};
use crate::deps::Source;

/// Beyond this many, a read is not passed on, and its record may end early.
const MOST_PENDING: usize = 100_000;
const AT_ONCE: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Extension {
    /// The record's new end.
    pub until: Time,
    /// A record that ends less than this earlier is left alone.
    pub slack: Duration,
    /// It is tried until then, while the cell is leased or the backend fails.
    pub give_up_at: Time,
    /// The longest wait between two tries. It is short beside `idle`, or the record would end meanwhile.
    pub longest_pause: Duration,
    /// The keys of the record's tags, whose tokens must outlast it.
    pub tags: Vec<String>,
}

pub(crate) struct Extensions {
    link: Arc<Link>,
    leases: Arc<Leases>,
    /// The latest end that was asked for each key.
    pending: Mutex<HashMap<Arc<str>, Time>>,
    permits: Semaphore,
    all_done: Notify,
}

impl Extensions {
    pub fn new(link: Arc<Link>, leases: Arc<Leases>) -> Arc<Self> {
        let permits = Semaphore::new(AT_ONCE);
        Arc::new(Self { link, leases, pending: Mutex::default(), permits, all_done: Notify::new() })
    }

    /// Extends the record at `key` in the background.
    pub fn request(self: &Arc<Self>, key: Arc<str>, extension: Extension) {
        let mut pending = self.pending.lock();
        let has_room = pending.len() < MOST_PENDING;
        match pending.entry(Arc::clone(&key)) {
            Occupied(mut asked) => *asked.get_mut() = extension.until.max(*asked.get()),
            Vacant(place) if has_room => {
                place.insert(extension.until);
                drop(pending);
                self.link.env.spawn_upkeep(Arc::clone(self).run(key, extension));
            }
            Vacant(_) => {}
        }
    }

    /// Waits until none is pending.
    pub async fn finish(&self, deadline: Time) {
        let all_done = self.all_done.notified();
        if !self.pending.lock().is_empty() {
            self.link.env.clock.before(deadline, all_done).await;
        }
    }

    async fn run(self: Arc<Self>, key: Arc<str>, mut extension: Extension) {
        let mut pause = FIRST_PAUSE;
        loop {
            let permit = self.permits.acquire().await;
            let is_done = self.extend(&key, &extension).await == Ok(true);
            drop(permit);
            if self.retire(&key, &mut extension, is_done) {
                return;
            }
            tokio::time::sleep(pause.min(extension.longest_pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// False if it is to be tried again, with the latest end that was asked for.
    fn retire(&self, key: &str, extension: &mut Extension, is_done: bool) -> bool {
        let mut pending = self.pending.lock();
        let latest = pending.get(key).copied().unwrap_or_default();
        let later_by = latest - std::mem::replace(&mut extension.until, latest);
        extension.give_up_at = extension.give_up_at + later_by;
        let is_over =
            (is_done && later_by <= extension.slack) || self.link.env.now() >= extension.give_up_at;
        if is_over && pending.remove(key).is_some() && pending.is_empty() {
            pending.shrink_to(AT_ONCE);
            self.all_done.notify_waiters();
        }
        is_over
    }

    /// False if another has the cell's lease, or has just stored.
    async fn extend(&self, key: &Arc<str>, extension: &Extension) -> Result<bool> {
        let link = &self.link;
        let asked_at = link.env.now();
        let Some(found) = link.read(key).await? else { return Ok(true) };
        let Some((_, extras)) = extended(found.record, asked_at, link.env.now(), extension) else {
            return Ok(true);
        };
        // What the record depends on must outlast it.
        let life = (extension.until - asked_at).saturating_add(LONGEST_PAUSE);
        let mut listed = extras.dependencies.tokens;
        if let Some(id) = extras.list {
            let Some(shared) = link.read_list(key, id).await? else { return Ok(true) };
            link.keep_list(key, shared.clone(), life).await?;
            listed.extend(shared.tokens);
        }
        let sources = listed.iter().filter_map(|(address, _)| Source::from_address(address));
        let token_keys = sources.map(|source| source.token_key()).chain(extension.tags.clone());
        link.take_tokens(&token_keys.collect::<Vec<_>>(), life).await?;

        let claim = Claim::new(ClaimMode::Exclusive, self.leases.length);
        let claim = Claim { reject: Some(found.token), ..claim };
        let asked_at = link.env.now();
        let (claimed, Some(lease)) = self.leases.claim(key, &claim).await? else {
            return Ok(false);
        };
        if let Some((record, _)) = claimed
            .found
            .and_then(|found| extended(found.record, asked_at, link.env.now(), extension))
        {
            lease.store(&record).await?;
        }
        Ok(true)
    }
}

/// The record, which was read at `asked_at`, with its new end, and its extras.
/// `None` if it has no time in reserve, or lasts long enough.
fn extended(
    mut record: Record,
    asked_at: Time,
    now: Time,
    Extension { until, slack, .. }: &Extension,
) -> Option<(Record, Extras)> {
    let is_needed = asked_at + record.keep_for + *slack < *until;
    if !is_needed {
        return None;
    }
    let mut extras = Extras::take_from(&mut record)?;
    extras.reserve?.give_back(&mut record);
    record.fresh_for = (asked_at + record.fresh_for) - now;
    record.keep_for = (asked_at + record.keep_for) - now;
    extras.reserve = Reserve::cut_from(&mut record, *until - now);
    extras.add_to(&mut record);
    Some((record, extras))
}
