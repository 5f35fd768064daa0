//! Finds out whether a shard's server has gone back in time, and makes up for what it has lost.
//!
//! After invalidations, a process writes the time on its own clock to each server, as its **mark**. A
//! server that has a mark has all that was written to it before. So the mark that a new server shows
//! tells from when invalidations may be lost:
//!
//! | The journal | What is done |
//! |---|---|
//! | Has every invalidation since then | They are queued again. |
//! | Doesn't, or there is no mark | All that the server holds is ended, sessions too. |
//!
//! An ending leaves a tag, whose age serves other processes as a mark, so that they don't end it all again.

use std::time::Duration;

use super::health::slots_of;
use super::journal::{Entry, Pages};
use super::link::{BULK_TIMEOUT, Link, first_slot};
use super::replay;
use crate::backend::{Change, MARK_LIFE, Marked, Notice, Prefix, Result, Servers, Shard};
use crate::clock::Time;
use crate::scope::ENDED;

/// An unchanged mark is written again this often, so that it doesn't expire.
const RENEW_AFTER: Duration = Duration::from_secs(60 * 60);
/// An ending began at most this long before its tag was made.
const LONGEST_ENDING: Duration = Duration::from_secs(1);

/// This process's marks on one shard.
pub(super) struct Marks<'a> {
    link: &'a Link,
    servers: &'a dyn Servers,
    namespace: &'a str,
    key: String,
    began_at: Time,
    /// What the server showed last. `None` before its first answer.
    seen: Option<Marked>,
    last: Option<Mark>,
    /// The slots that the server had at its last check, and the connection that led to it.
    checked: Option<(Shard, u64)>,
    /// The journal from when the shard stopped answering, since an outage may outlast its entries.
    before_outage: Option<(Pages, Time)>,
}

/// A mark that the server has confirmed.
#[derive(Clone, Copy)]
struct Mark {
    at: Time,
    /// Since when this process had heard every notice then.
    hearing_since: Time,
}

fn time_of(mark: u64) -> Time {
    Time::ZERO.plus_nanos(mark)
}

impl<'a> Marks<'a> {
    pub fn new(link: &'a Link, servers: &'a dyn Servers, namespace: &'a str, anchor: &str) -> Self {
        let key = format!("{namespace}:#mark:{:x}{anchor}", link.origin);
        let began_at = link.env.now();
        Self {
            link,
            servers,
            namespace,
            key,
            began_at,
            seen: None,
            last: None,
            checked: None,
            before_outage: None,
        }
    }

    pub fn note_outage(&mut self) {
        self.before_outage.get_or_insert_with(|| (self.link.journal.pages(), self.link.env.now()));
    }

    /// Reads the mark, and mends the server if need be. Its connection is then trusted.
    pub async fn verify(&mut self, shard: &Shard) -> Result<()> {
        let (link, slot) = (self.link, first_slot(shard));
        let mut connection = self.servers.connection(slot);
        let read = || link.call_within(link.timeout, slot, self.servers.read_mark(&self.key));
        let mut found = read().await?;
        // The read may have opened the connection, or come on the one before.
        if self.servers.connection(slot) != connection {
            connection = self.servers.connection(slot);
            found = read().await?;
        }
        if self.may_have_gone_back(found) {
            self.mend(shard, found.mark.map(time_of)).await?;
        }
        (self.seen, self.before_outage) = (Some(found), None);
        self.checked = Some((shard.clone(), connection));
        link.trust.change(shard.anchor(), |it| it.connection = connection);
        Ok(())
    }

    /// Slots that leave a server take its losses along, and no mark shows those on the new one. So if
    /// the connection has changed too, all that is known about them is repeated.
    pub fn follow_moved_slots(&mut self, shards: &[Shard]) {
        let moved = self.checked.take_if(|(shard, _)| !shards.contains(shard));
        let Some((shard, connection)) = moved else { return };
        if shards.iter().all(|it| self.servers.connection(first_slot(it)) != connection) {
            self.replay(&shard, self.last.map_or(self.began_at, |last| last.hearing_since));
        }
    }

    fn may_have_gone_back(&self, found: Marked) -> bool {
        match self.seen {
            // On the same server, a mark that is missing was evicted or flushed.
            Some(seen) => {
                seen.server != found.server || (found.mark.is_some() && found.mark < seen.mark)
            }
            None => self.link.journal.has_own_since(self.began_at),
        }
    }

    pub fn is_due(&self) -> bool {
        let is_current = |last: Mark| {
            !self.link.journal.has_changed_since(last.at)
                && self.link.env.now() < last.at + RENEW_AFTER
        };
        self.seen.is_some_and(|seen| {
            !self
                .last
                .is_some_and(|last| seen.mark.map(time_of) == Some(last.at) && is_current(last))
        })
    }

    /// Writes a new mark. It replaces only the one that was read, or it would hide that the server
    /// has gone back since.
    pub async fn advance(&mut self) {
        let (link, Some(seen)) = (self.link, self.seen) else { return };
        let at = link.env.now();
        let mark = Mark { at, hearing_since: link.journal.hearing_since().unwrap_or(at) };
        let written = Marked { mark: Some(at.nanos_since(Time::ZERO)), ..seen };
        let write = self.servers.replace_mark(&self.key, seen.mark, at.nanos_since(Time::ZERO));
        if link.run_within(link.timeout, write).await == Ok(written) {
            (self.seen, self.last) = (Some(written), Some(mark));
        }
    }

    async fn mend(&self, shard: &Shard, found: Option<Time>) -> Result<()> {
        let link = self.link;
        let was_read_from = link.trusted_connection(first_slot(shard)).is_some();
        link.trust.change(shard.anchor(), |it| it.connection = 0);
        let mut since = found.min(self.last.map(|last| last.at));
        let mut ended_at = None;
        if !self.knows_all_since(since) {
            ended_at = self.last_ending(shard).await?;
            since = since.max(ended_at);
        }
        if self.knows_all_since(since) {
            self.replay(shard, since.unwrap_or(self.began_at));
        } else {
            self.end_all(shard).await?;
            ended_at = Some(link.env.now());
        }
        link.trust.set_emptied_at(shard, ended_at);
        // A proxy has changed the server and kept the connection.
        if was_read_from && ended_at.is_some() {
            link.trust.has_copied_old_records.notify_one();
        }
        Ok(())
    }

    /// Whether the journal has every invalidation since then.
    fn knows_all_since(&self, since: Option<Time>) -> bool {
        let dropped_until = match &self.before_outage {
            Some((pages, _)) => pages.dropped_until,
            None => self.link.journal.dropped_until(),
        };
        // With no mark, or one that has expired, this process knows nothing against the server.
        let last = self.last.filter(|last| self.link.env.now() < last.at + MARK_LIFE);
        last.is_none_or(|last| dropped_until < since && since >= Some(last.hearing_since))
    }

    fn replay(&self, shard: &Shard, since: Time) {
        let now = self.link.journal.begin_replay(shard);
        let (before, outage_at) = match &self.before_outage {
            Some((pages, outage_at)) => (&pages.entries, *outage_at),
            None => (&now.entries, Time::NEVER),
        };
        let before = before.iter().filter(|it| (since..outage_at).contains(&it.at));
        let during = now.entries.iter().filter(|it| it.at >= outage_at);
        // What others announced while the shard was out of this process's reach is theirs to repeat.
        let (maybe_lost, later): (Vec<&Entry>, _) = (before.chain(during).map(|it| &**it))
            .partition(|it| it.is_own || (it.at < outage_at && self.seen.is_some()));
        let mut parts = replay::parts(&maybe_lost, &later, shard);
        parts.retain(|part| self.link.has_work(part));
        if !parts.is_empty() {
            let (slots, count) = (slots_of(shard), parts.len());
            let message = "the cache backend may have lost recent invalidations; repeating them";
            tracing::info!(slots, count, "{message}");
        }
        parts.into_iter().for_each(|part| self.link.queue(part));
        self.link.journal.end_replay();
    }

    fn ending_key(&self, shard: &Shard) -> String {
        format!("{}:{ENDED}:{}", self.namespace, shard.anchor())
    }

    /// When another process last ended all that the server held, or earlier.
    async fn last_ending(&self, shard: &Shard) -> Result<Option<Time>> {
        let (link, keys) = (self.link, [self.ending_key(shard)]);
        let asked_at = link.env.now();
        let read = link.call_within(link.timeout, first_slot(shard), link.backend.read_tags(&keys));
        // More than the whole age, in case the backend's clock runs slower than this one.
        let drift = |age: Duration| (age / 8).min(Duration::from_secs(1) + age / 1000);
        let before = |age: Duration| age.saturating_add(drift(age) + LONGEST_ENDING);
        Ok(read.await?.pop().flatten().map(|tag| asked_at.minus(before(tag.age))))
    }

    async fn end_all(&self, shard: &Shard) -> Result<()> {
        let (link, keys) = (self.link, [self.ending_key(shard)]);
        let all = Prefix::starting_with(&format!("{}:", self.namespace)).on(shard.clone());
        let notice = Notice { origin: link.origin, ..Notice::new(Change::Cleared, &keys[0]) };
        let began_at = link.env.now();
        link.call_within(BULK_TIMEOUT, first_slot(shard), link.backend.clear(&all, &notice))
            .await?;
        tracing::warn!(
            slots = slots_of(shard),
            "the cache backend has gone back in time, or lost its data; all that it held is ended"
        );
        if link.env.now() < began_at + LONGEST_ENDING / 2 {
            // Without the tag, other processes only end it all again.
            let _ = link.run_within(link.timeout, link.backend.tags(&keys, MARK_LIFE)).await;
        }
        Ok(())
    }
}
