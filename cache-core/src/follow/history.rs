//! The last change to each row and table, in bounded memory. Where it has forgotten one, it errs
//! towards a change, which costs a miss.

use std::collections::{HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::rows::{ChangeCount, FollowedTable, RowHash, Stamp, TableId, WHOLE_TABLE};

const BUCKET_SLOTS: usize = 16;
/// A load that has outlasted this many batches of changes is not stored.
const MOST_BATCHES: usize = 65_536;

type Bucket = [Slot; BUCKET_SLOTS];

pub(super) struct History {
    tables: HashMap<TableId, TableHistory>,
    /// Each is allocated by its first row.
    buckets: Box<[Option<Box<Bucket>>]>,
    /// When everything last counted as changed.
    reset: LastChange,
    /// A load that began before this may have missed any change.
    oldest_load: ChangeCount,
    /// The position before each recent batch of changes.
    batches: VecDeque<(ChangeCount, u64)>,
}

struct TableHistory {
    table: Arc<FollowedTable>,
    any_row: LastChange,
    all_rows: LastChange,
}

/// The position of the poll that found a change, and the range of the transactions that made it.
///
/// Processes poll at different moments, so a stamp may see a change and still have a lower position.
/// Without the range, each process would reject the others' records of a row that was just written.
/// The range is relative to the position, so that a row takes 16 bytes.
#[derive(Clone, Copy, Default)]
struct LastChange {
    position: u64,
    first: i16,
    last: i16,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    position: u64,
    fingerprint: u32,
    first: i16,
    last: i16,
}

impl LastChange {
    /// One that only a stamp at `position` or later sees.
    fn at(position: u64) -> Self {
        Self { position, first: i16::MIN, last: i16::MAX }
    }

    fn new(position: u64, ids: &RangeInclusive<u64>) -> Self {
        let offset = |id: u64| {
            (i128::from(id) - i128::from(position)).clamp(i16::MIN.into(), i16::MAX.into()) as i16
        };
        Self { position, first: offset(*ids.start()), last: offset(*ids.end()) }
    }

    /// Whoever sees a change sees those of earlier polls too, so only the last poll's are kept.
    fn followed_by(self, new: Self) -> Self {
        match self.position == new.position {
            true => Self { first: self.first.min(new.first), last: self.last.max(new.last), ..new },
            false => new,
        }
    }

    fn is_seen_by(self, stamp: &Stamp) -> bool {
        let id = |offset: i16| self.position.saturating_add_signed(offset.into());
        let first = if self.first == i16::MIN { 0 } else { id(self.first) };
        stamp.position >= self.position
            || (self.last < i16::MAX && stamp.sees_all(first, id(self.last)))
    }
}

impl Slot {
    fn change(self) -> LastChange {
        LastChange { position: self.position, first: self.first, last: self.last }
    }
}

impl History {
    pub fn new(bytes: usize) -> Self {
        let buckets = (bytes / (size_of::<Bucket>() + size_of::<usize>())).max(1);
        Self {
            tables: HashMap::new(),
            buckets: vec![None; buckets].into(),
            reset: LastChange::at(u64::MAX),
            oldest_load: ChangeCount::default(),
            batches: VecDeque::new(),
        }
    }

    /// Forgets everything, and knows the changes after `position` from now on.
    pub fn restart(&mut self, position: u64) {
        self.tables.clear();
        self.buckets.fill(None);
        self.reset = LastChange::at(position);
        self.forget_loads();
    }

    /// No load that has begun will pass its check.
    pub fn forget_loads(&mut self) {
        self.oldest_load = ChangeCount::next();
        self.batches.clear();
    }

    pub fn table(&self, id: TableId) -> Option<&Arc<FollowedTable>> {
        Some(&self.tables.get(&id)?.table)
    }

    /// Its changes are known after `position`.
    pub fn add_table(&mut self, table: Arc<FollowedTable>, position: u64) {
        let since = LastChange::at(position);
        self.tables.insert(table.table.id, TableHistory { table, any_row: since, all_rows: since });
    }

    pub fn remove_tables(&mut self, is_gone: impl Fn(TableId) -> bool) -> Vec<Arc<FollowedTable>> {
        self.tables.extract_if(|id, _| is_gone(*id)).map(|(_, it)| it.table).collect()
    }

    /// Call it before the changes that come after `position` are added.
    pub fn begin_batch(&mut self, position: u64) {
        if self.batches.len() == MOST_BATCHES
            && let Some((dropped, _)) = self.batches.pop_front()
        {
            self.oldest_load = dropped;
        }
        self.batches.push_back((ChangeCount::next(), position));
    }

    pub fn add_reset(&mut self, position: u64, ids: &RangeInclusive<u64>) {
        self.reset = self.reset.followed_by(LastChange::new(position, ids));
    }

    /// With no `rows`, all have changed.
    pub fn add(
        &mut self,
        table: TableId,
        rows: Option<&[RowHash]>,
        position: u64,
        ids: &RangeInclusive<u64>,
    ) {
        let Some(history) = self.tables.get_mut(&table) else { return };
        let change = LastChange::new(position, ids);
        history.any_row = history.any_row.followed_by(change);
        match rows {
            Some(rows) => rows.iter().for_each(|row| self.add_row(table, *row, change)),
            None => history.all_rows = history.all_rows.followed_by(change),
        }
    }

    fn add_row(&mut self, table: TableId, row: RowHash, mut change: LastChange) {
        let (place, fingerprint) = self.place_of(table, row);
        let bucket = self.buckets[place].get_or_insert_default();
        let own = bucket.iter().position(|slot| slot.fingerprint == fingerprint);
        let oldest = || (0..BUCKET_SLOTS).min_by_key(|slot| bucket[*slot].position);
        let slot = &mut bucket[own.or_else(oldest).unwrap_or_default()];
        if own.is_some() {
            change = slot.change().followed_by(change);
        } else if slot.position == change.position {
            // This poll has filled the bucket, and may have pushed out this very row.
            change = LastChange::at(change.position);
        }
        let LastChange { position, first, last } = change;
        *slot = Slot { position, fingerprint, first, last };
    }

    fn place_of(&self, table: TableId, row: RowHash) -> (usize, u32) {
        let hash = xxhash_rust::xxh3::xxh3_64_with_seed(&row.to_le_bytes(), table);
        ((hash >> 32) as usize % self.buckets.len(), hash as u32)
    }

    /// A row that is not in its bucket has last changed before the oldest that is, if ever.
    fn last_change_of(&self, table: TableId, row: RowHash) -> LastChange {
        let (place, fingerprint) = self.place_of(table, row);
        let Some(bucket) = &self.buckets[place] else { return LastChange::default() };
        let oldest = || bucket.iter().map(|slot| slot.position).min().unwrap_or_default();
        let own = bucket.iter().find(|slot| slot.fingerprint == fingerprint);
        own.map_or_else(|| LastChange::at(oldest()), |slot| slot.change())
    }

    /// Whether `stamp` sees every change to the row that is known here.
    pub fn is_seen_by(&self, table: TableId, row: RowHash, stamp: &Stamp) -> bool {
        self.tables.get(&table).is_some_and(|history| {
            let own = match row {
                WHOLE_TABLE => history.any_row,
                _ => self.last_change_of(table, row),
            };
            [self.reset, history.all_rows, own].iter().all(|change| change.is_seen_by(stamp))
        })
    }

    /// A stamp for the changes that had been added by `count`. `None` if that is too long ago.
    pub fn stamp_at(&self, count: ChangeCount) -> Option<Stamp> {
        let next = self.batches.partition_point(|(batch, _)| *batch <= count);
        let position = self.batches.get(next).map_or(u64::MAX, |(_, before)| *before);
        (self.oldest_load <= count).then(|| Stamp::at(position))
    }
}
