//! One database's changes, on their way to the entries that they end.
//!
//! Both sides take two steps, in opposite orders, so that one of them always meets the other:
//!
//! ```text
//! a poll:    add the change to the history, end what watches its rows, publish the cursor
//! a reader:  watch the rows, look in the history
//! ```

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::counts::{DatabaseStats, Followed};
use super::history::History;
use super::polls::{Depth, Poll, Polls, Unheard};
use crate::clock::{Clock, Time};
use crate::deps::{Hearing, Proof, Sources, WatchedSource};
use crate::key::Key;
use crate::rows::{ChangeCount, FollowedTable, RowHash, Stamp, Table, TableId, WHOLE_TABLE};
use crate::scope::{Action, ROWS};

/// Without a backend, only the loads that are running look in the history.
const HISTORY_BYTES_WITHOUT_BACKEND: usize = 1 << 20;

pub struct FeedOptions {
    /// What logs and metrics call the database.
    pub name: String,
    pub max_lag: Duration,
    pub history_bytes: usize,
}

/// What some transactions have changed.
#[derive(Clone, Debug)]
pub struct Change {
    /// `None` if anything may have changed.
    pub table: Option<TableId>,
    /// The old and new values of their key columns. `None` if any row may have changed.
    pub rows: Option<Vec<RowHash>>,
    pub transactions: RangeInclusive<u64>,
}

pub struct Feed {
    pub(super) id: u64,
    name: String,
    /// The test's process that it was made in, and that alone sees it.
    pub(super) private_to: Option<u64>,
    max_lag: Duration,
    pub(crate) hearing: Arc<Hearing>,
    pub(super) state: RwLock<State>,
    /// Those of each process that has watched one of its rows.
    sources: Mutex<Vec<Weak<Sources>>>,
    pub(super) polls: Polls,
    stats: Mutex<DatabaseStats>,
    #[cfg(feature = "metrics")]
    pub(crate) published: Mutex<(usize, DatabaseStats)>,
}

pub(super) struct State {
    /// Positions can be compared only within one epoch.
    pub epoch: u64,
    /// Feeds with one origin can hear the same write. The second is the one before, in which another
    /// feed of this database may still be.
    pub origins: [u64; 2],
    pub history: History,
    /// The last poll that has been applied in full.
    pub cursor: Option<Stamp>,
    position: u64,
    /// The history lacks changes that must not wait, until a poll with this number or a later one.
    pub incomplete_until: Option<u64>,
    heard_at: Time,
}

impl Feed {
    pub(crate) fn new(options: FeedOptions, clock: Clock, private_to: Option<u64>) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let history_bytes = match cfg!(feature = "redis") || private_to.is_some() {
            true => options.history_bytes,
            false => options.history_bytes.min(HISTORY_BYTES_WITHOUT_BACKEND),
        };
        let state = State {
            epoch: 0,
            origins: [0; 2],
            history: History::new(history_bytes),
            cursor: None,
            position: 0,
            incomplete_until: Some(0),
            heard_at: clock.now(),
        };
        Self {
            id: IDS.fetch_add(1, Relaxed),
            name: options.name,
            private_to,
            max_lag: options.max_lag,
            hearing: Arc::new(Hearing::new(clock)),
            state: RwLock::new(state),
            sources: Mutex::default(),
            polls: Polls::default(),
            stats: Mutex::default(),
            #[cfg(feature = "metrics")]
            published: Mutex::default(),
        }
    }

    /// Completes once somebody waits for the next poll.
    pub async fn until_asked(&self) {
        self.polls.until_asked().await;
    }

    /// One task polls. It follows this with any of the next three methods, and one of the two after.
    pub fn begin_poll(&self) -> Poll {
        self.polls.begin(self.hearing.clock.now())
    }

    /// Ends every entry and forgets every table. The changes after `position` are to follow.
    pub fn restart(&self, origin: u64, epoch: u64, position: u64) {
        let mut state = self.state.write();
        let is_first = state.epoch == 0;
        if origin != state.origins[0] {
            state.origins = [origin, state.origins[0]];
        }
        state.epoch = epoch;
        state.history.restart(position);
        state.cursor = None;
        state.position = position;
        state.incomplete_until.get_or_insert(0);
        self.hearing.until.set(Time::ZERO);
        drop(state);
        self.end_all();
        self.stats.lock().resets += u64::from(!is_first);
    }

    /// Ends what depends on any other table. The changes to a new one that have been applied
    /// already count as unknown.
    pub fn set_tables(&self, tables: &[Table]) {
        let mut state = self.state.write();
        let State { history, position, .. } = &mut *state;
        let ids: HashSet<_> = tables.iter().map(|table| table.id).collect();
        let gone = history.remove_tables(|id| !ids.contains(&id));
        for table in tables {
            if history.table(table.id).is_none() {
                let prefix = format!("{}{:x}:", self.prefix(), table.id).into();
                let followed = FollowedTable { table: table.clone(), feed: self.id, prefix };
                history.add_table(Arc::new(followed), *position);
                history.forget_loads();
            }
        }
        drop(state);
        for sources in self.all_sources() {
            gone.iter().for_each(|table| _ = sources.apply_silently(&table.prefix, &Action::Clear));
        }
    }

    /// Applies all that `stamp` sees and the last one did not.
    pub fn apply(&self, changes: &[Change], stamp: Stamp) {
        let mut state = self.state.write();
        let before = std::mem::replace(&mut state.position, stamp.position);
        let history = &mut state.history;
        if !changes.is_empty() {
            history.begin_batch(before);
        }
        let mut changed = Vec::with_capacity(changes.len());
        for Change { table, rows, transactions } in changes {
            match table {
                Some(table) => {
                    history.add(*table, rows.as_deref(), stamp.position, transactions);
                    changed.extend(history.table(*table).map(|it| (Arc::clone(it), rows)));
                }
                None => history.add_reset(stamp.position, transactions),
            }
        }
        drop(state);

        let is_reset = changes.iter().any(|change| change.table.is_none());
        if is_reset {
            self.end_all();
        }
        for sources in self.all_sources() {
            changed.iter().for_each(|(table, rows)| end_rows(&sources, table, rows.as_deref()));
        }
        let mut state = self.state.write();
        state.cursor = Some(stamp);
        // One that is met while the history is read back has ended nothing.
        let counts_as_reset = is_reset && state.incomplete_until.is_none();
        drop(state);
        let mut stats = self.stats.lock();
        stats.changes += changed.len() as u64;
        stats.resets += u64::from(counts_as_reset);
    }

    /// Everything that was committed before `complete_as_of` began has been applied, and so have the
    /// rows that were before `poll`.
    pub fn succeed(&self, poll: Poll, complete_as_of: Poll) {
        let mut state = self.state.write();
        state.incomplete_until.take_if(|number| *number <= complete_as_of.number);
        if state.incomplete_until.is_none() {
            state.heard_at = complete_as_of.began;
            self.hearing.extend_to(complete_as_of.began + self.max_lag);
        }
        drop(state);
        self.polls.end(poll, true);
    }

    pub fn fail(&self, poll: Poll) {
        self.stats.lock().failed_polls += 1;
        self.polls.end(poll, false);
    }

    /// For when no more polls will come. It ends every entry, and lets nobody wait for one, as those
    /// who sync another feed of its origin would.
    pub fn close(&self) {
        self.polls.close();
        self.distrust_all();
    }

    /// Waits for the poll with this number, for `max_lag` at most.
    pub(super) async fn wait_for(&self, number: u64) -> Result<(), Unheard> {
        let clock = &self.hearing.clock;
        let polled = clock.before(clock.now() + self.max_lag, self.polls.wait_for(number));
        polled.await.unwrap_or(Err(Unheard))
    }

    /// For a write whose changes can't be heard now: no entry from before it may be served, even to a
    /// load that fails.
    pub(super) fn distrust_all(&self) {
        let next = self.polls.ask(Depth::Definitions);
        let mut state = self.state.write();
        state.incomplete_until = state.incomplete_until.max(Some(next));
        state.history.forget_loads();
        self.hearing.until.set(Time::ZERO);
        drop(state);
        self.end_all();
    }

    /// Watches these rows. False if one has changed since `began`, or its table is unknown.
    pub(crate) fn watch_since(
        &self,
        sources: &Arc<Sources>,
        table: TableId,
        rows: &[RowHash],
        began: ChangeCount,
        add: impl FnMut(Arc<WatchedSource>, Proof),
    ) -> bool {
        self.watch(sources, table, rows, add) && {
            let history = &self.state.read().history;
            let stamp = history.stamp_at(began);
            stamp.is_some_and(|it| rows.iter().all(|row| history.is_seen_by(table, *row, &it)))
        }
    }

    /// False if the table is unknown.
    pub(super) fn watch(
        &self,
        sources: &Arc<Sources>,
        table: TableId,
        rows: &[RowHash],
        mut add: impl FnMut(Arc<WatchedSource>, Proof),
    ) -> bool {
        let mut known = self.sources.lock();
        if !known.iter().any(|it| it.as_ptr() == Arc::as_ptr(sources)) {
            known.retain(|it| it.strong_count() > 0);
            known.push(Arc::downgrade(sources));
        }
        drop(known);
        let Some(table) = self.state.read().history.table(table).cloned() else { return false };
        for row in rows {
            let watched = sources.watch(&table.prefix, Some(&Key::Number(*row)), false);
            add(watched, Proof::Row(Arc::clone(&table), *row));
        }
        true
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_current(&self) -> bool {
        self.hearing.lapsed_for().is_none()
    }

    pub fn count_statement(&self, followed: Followed) {
        self.stats.lock().count_statement(followed);
    }

    pub fn stats(&self) -> DatabaseStats {
        let lag = self.hearing.clock.now() - self.state.read().heard_at;
        DatabaseStats { lag, max_lag: self.max_lag, ..self.stats.lock().clone() }
    }

    fn prefix(&self) -> String {
        format!("{ROWS}{}:", self.id)
    }

    fn all_sources(&self) -> Vec<Arc<Sources>> {
        self.sources.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn end_all(&self) {
        let own = self.prefix();
        for sources in self.all_sources() {
            sources.invalidate_prefixes(|prefix| prefix.starts_with(&own));
        }
    }
}

fn end_rows(sources: &Sources, table: &FollowedTable, rows: Option<&[RowHash]>) {
    let Some(rows) = rows else {
        sources.apply_silently(&table.prefix, &Action::Clear);
        return;
    };
    for row in rows.iter().chain([&WHOLE_TABLE]) {
        sources.apply_silently(&table.prefix, &Action::Remove(Key::Number(*row)));
    }
}

/// Nothing would end its entries any more.
impl Drop for Feed {
    fn drop(&mut self) {
        self.end_all();
    }
}
