//! The example backend as several masters, each of which can go back to an earlier state.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use seawall::backend::{MemoryFilters, Prefix, Result, Shard};

use crate::map_backend::{self, MapBackend};

pub const SLOTS: u16 = 8;
pub const FILTER: &str = "cache:#bloom:{filtered}";

/// As on a Redis Cluster, only the part in braces counts. There, a number stands for itself.
pub fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    let tag = tag.map_or(key, |(tag, _)| tag);
    let hash =
        || tag.bytes().fold(7u32, |hash, byte| (hash.wrapping_mul(31) + u32::from(byte)) & 0xffff);
    tag.parse::<u32>().unwrap_or_else(|_| hash()) as u16 % SLOTS
}

#[derive(Clone, Default)]
pub struct Masters {
    pub cells: MapBackend,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// The master of each slot.
    owners: [usize; SLOTS as usize],
    /// One for each master. There are none in a store that tells nothing of its servers.
    shards: Arc<[Shard]>,
    /// How often each master has been replaced.
    pub runs: [u64; 3],
    pub marks: BTreeMap<String, u64>,
    pub filters: Arc<MemoryFilters>,
    /// Told of each master whose whole contents are ended.
    pub on_ending: Option<Box<dyn FnMut(usize) + Send>>,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    cells: map_backend::Snapshot,
    marks: BTreeMap<String, u64>,
    /// `None` in the snapshot of an empty server.
    filters: Option<MemoryFilters>,
}

impl Masters {
    pub fn new(count: usize) -> Self {
        let masters = Self::default();
        let owners = std::array::from_fn(|slot| slot * count / usize::from(SLOTS));
        masters.state().assign(owners, count);
        masters
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn shards(&self) -> Arc<[Shard]> {
        Arc::clone(&self.state().shards)
    }

    pub fn count(&self) -> usize {
        self.state().shards.len()
    }

    pub fn master_at(&self, slot: u16) -> usize {
        self.state().owners[usize::from(slot)]
    }

    pub fn master_of(&self, key: &str) -> usize {
        self.master_at(slot_of(key))
    }

    pub fn filters(&self) -> Arc<MemoryFilters> {
        Arc::clone(&self.state().filters)
    }

    /// Each master keeps one slot at least.
    pub fn move_slot(&self, slot: u16, to: usize) {
        let mut state = self.state();
        let (mut owners, count) = (state.owners, state.shards.len());
        owners[usize::from(slot)] = to;
        if (0..count).all(|master| owners.contains(&master)) {
            state.assign(owners, count);
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state();
        let filters = Some(MemoryFilters::clone(&state.filters));
        Snapshot { cells: self.cells.snapshot(), marks: state.marks.clone(), filters }
    }

    /// Replaces a master with one that has only what the snapshot has.
    pub async fn go_back(&self, master: usize, to: &Snapshot) {
        let is_own = |key: &str| self.master_of(key) == master;
        self.cells.go_back(&to.cells, is_own);
        let mut marks = std::mem::take(&mut self.state().marks);
        marks.retain(|key, _| !is_own(key));
        marks.extend(to.marks.clone().into_iter().filter(|(key, _)| is_own(key)));
        self.state().marks = marks;
        self.state().runs[master] += 1;
        match &to.filters {
            _ if !is_own(FILTER) => {}
            Some(filters) => self.state().filters = Arc::new(filters.clone()),
            None => self.remove_filter().await,
        }
    }

    pub async fn remove_filter(&self) {
        seawall::backend::FilterStore::remove(&*self.filters(), FILTER).await.unwrap();
    }

    /// It removes the keys of the other masters too, so that none escapes as its slot moves.
    pub async fn remove_all(&self, prefix: &Prefix, master: usize) -> Result<()> {
        let is_meant = |key: &str| prefix.contains(key) && prefix.shard().has(slot_of(key));
        self.cells.go_back(&Default::default(), is_meant);
        if is_meant(FILTER) {
            self.remove_filter().await;
        }
        if let Some(tell) = self.state().on_ending.as_mut().filter(|_| prefix.as_str() == "cache:")
        {
            tell(master);
        }
        Ok(())
    }
}

impl State {
    fn assign(&mut self, owners: [usize; SLOTS as usize], count: usize) {
        let shard = |master| {
            let slots = (0..SLOTS).filter(move |slot| owners[usize::from(*slot)] == master);
            let anchor = format!("{{{}}}", slots.clone().next().unwrap());
            if count == 1 { Shard::WHOLE } else { Shard::new(slots.map(|it| it..=it), &anchor) }
        };
        (self.owners, self.shards) = (owners, (0..count).map(shard).collect());
    }
}
