//! `cargo run --example custom_backend`
//!
//! A `Backend` on a map in memory. A real one does the same with its store's transactions, and is
//! checked with `seawall::testing::conformance`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use seawall::backend::{
    Backend, BackendError, Change, Claim, ClaimMode, Claimed, Event, Fence, FilterStore, Found,
    Lease, MemoryFilters, Notice, Prefix, Record, Result, TagState, Token, async_trait,
};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::Instant;

/// Clones share one store, as the processes of a service share a server.
#[derive(Clone, Default)]
pub struct MapBackend {
    store: Arc<Mutex<Store>>,
    filters: Arc<MemoryFilters>,
}

#[derive(Default)]
struct Store {
    cells: BTreeMap<String, Cell>,
    tokens: u64,
    listeners: Vec<UnboundedSender<Notice>>,
}

/// The cells at one moment.
#[derive(Clone, Default)]
pub struct Snapshot(BTreeMap<String, Cell>);

#[derive(Clone)]
struct Cell {
    token: Token,
    /// A record, and when it was stored.
    record: Option<(Record, Instant)>,
    leased_until: Option<Instant>,
    /// For a tag: how often it was expired, and when it was made or last expired.
    expiry: (u64, Instant),
}

impl Cell {
    fn found(&self) -> Option<Found> {
        let (mut record, stored_at) = self.record.clone()?;
        record.fresh_for = record.fresh_for.saturating_sub(stored_at.elapsed());
        record.keep_for = record.keep_for.saturating_sub(stored_at.elapsed());
        (!record.keep_for.is_zero()).then(|| Found::new(record, self.token))
    }

    fn as_tag(&self) -> TagState {
        let mut state = TagState::new(self.token);
        (state.expiry, state.age) = (self.expiry.0, self.expiry.1.elapsed());
        state
    }
}

impl Store {
    /// The cell, with a new token if it had none or `fence` is set.
    fn cell(&mut self, key: &str, fence: bool) -> &mut Cell {
        self.tokens += 1;
        let token = Token(self.tokens);
        let empty = Cell { token, record: None, leased_until: None, expiry: (0, Instant::now()) };
        let cell = self.cells.entry(key.to_owned()).or_insert(empty);
        if fence {
            (cell.token, cell.leased_until) = (token, None);
        }
        cell
    }

    fn leased(&mut self, key: &str, token: Token) -> Option<&mut Cell> {
        self.cells.get_mut(key).filter(|cell| cell.token == token && cell.leased_until.is_some())
    }

    fn fence(&mut self, key: &str, change: Change) {
        if change == Change::Expired {
            let cell = self.cell(key, true);
            cell.record = cell.found().map(|Found { mut record, .. }| {
                record.keep_for -= std::mem::take(&mut record.fresh_for);
                (record, Instant::now())
            });
        } else {
            self.cells.remove(key);
        }
    }

    fn publish(&mut self, notice: &Notice) {
        self.listeners.retain(|listener| listener.send(notice.clone()).is_ok());
    }
}

impl MapBackend {
    fn lock(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }

    /// The first step of an invalidation alone, as a store without transactions would take it.
    pub fn fence_silently(&self, key: &str, change: Change) {
        self.lock().fence(key, change);
    }

    /// What a backup would have.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.lock().cells.clone())
    }

    /// Restores a backup of some keys. A store that can do so tells of it through `Backend::servers`.
    pub fn go_back(&self, to: &Snapshot, is_restored: impl Fn(&str) -> bool) {
        let cells = &mut self.lock().cells;
        cells.retain(|key, _| !is_restored(key));
        let restored = to.0.iter().filter(|(key, _)| is_restored(key));
        cells.extend(restored.map(|(key, cell)| (key.clone(), cell.clone())));
    }

    /// Drops one cell or tag, as a store that is short of memory does. Any may go at any time.
    pub fn evict(&self, index: usize) {
        let mut store = self.lock();
        let key = store.cells.keys().nth(index % store.cells.len().max(1)).cloned();
        store.cells.remove(&key.unwrap_or_default());
    }
}

#[async_trait]
impl Backend for MapBackend {
    async fn check(&self) -> Result<()> {
        Ok(())
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        Ok(self.lock().cells.get(key).and_then(Cell::found))
    }

    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        let mut store = self.lock();
        if let ClaimMode::Seize(notice) = &claim.mode {
            store.cells.remove(key);
            store.publish(notice);
        }
        let cell = store.cell(key, false);
        let found = cell.found();
        let lease = if found.as_ref().is_some_and(|found| claim.accepts(found)) {
            Lease::NotNeeded
        } else if cell.leased_until.is_none_or(|until| until <= Instant::now()) {
            let cell = store.cell(key, true);
            cell.leased_until = Some(Instant::now() + claim.lease);
            Lease::Granted(cell.token)
        } else if claim.mode == ClaimMode::Adopt {
            Lease::Adopted(cell.token)
        } else {
            Lease::Busy(cell.token)
        };
        Ok(Claimed::new(found, lease))
    }

    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool> {
        let until = Some(Instant::now() + lease);
        Ok(self.lock().leased(key, token).map(|cell| cell.leased_until = until).is_some())
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()> {
        let mut store = self.lock();
        if let Some(cell) = store.leased(key, token) {
            cell.leased_until = None;
            cell.record.take_if(|_| !keep_record);
            store.publish(&Notice::settled(key));
        }
        Ok(())
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        let mut store = self.lock();
        if let Some(cell) = store.leased(key, token) {
            (cell.record, cell.leased_until) = (Some((record.clone(), Instant::now())), None);
            store.publish(&Notice::settled(key));
        }
        Ok(store.cells.get(key).is_some_and(|cell| cell.token == token))
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        let mut store = self.lock();
        store.fence(&notice.key, notice.change);
        store.publish(notice);
        Ok(())
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        let mut store = self.lock();
        store.cells.retain(|key, _| !prefix.contains(key));
        store.publish(notice);
        Ok(())
    }

    async fn listen(&self, report: &(dyn Fn(Event) + Send + Sync)) -> BackendError {
        let (listener, mut notices) = unbounded_channel();
        self.lock().listeners.push(listener);
        report(Event::Subscribed);
        while let Some(notice) = notices.recv().await {
            report(Event::Notice(notice));
        }
        BackendError::Unavailable("the store is gone".into())
    }

    async fn tags(&self, keys: &[String], _life: Duration) -> Result<Vec<TagState>> {
        let mut store = self.lock();
        Ok(keys.iter().map(|key| store.cell(key, false).as_tag()).collect())
    }

    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        let store = self.lock();
        Ok(keys.iter().map(|key| store.cells.get(key).map(Cell::as_tag)).collect())
    }

    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        let mut store = self.lock();
        for Fence { cell, tag, .. } in fences {
            cell.iter().for_each(|cell| store.fence(cell, notice.change));
            match store.cells.get_mut(tag).filter(|_| notice.change == Change::Expired) {
                Some(tag) => tag.expiry = (tag.expiry.0 + 1, Instant::now()),
                None => drop(store.cells.remove(tag)),
            }
        }
        store.publish(notice);
        Ok(())
    }

    async fn lease_left(&self, key: &str) -> Result<Duration> {
        let until = self.lock().cells.get(key).and_then(|cell| cell.leased_until);
        Ok(until.map_or(Duration::ZERO, |until| until - Instant::now()))
    }

    fn filters(&self) -> Option<&dyn FilterStore> {
        Some(&*self.filters)
    }
}

#[seawall::cached(name = "greeting", ttl = "1m")]
async fn greeting(name: &str) -> String {
    format!("Hello, {name}")
}

#[tokio::main]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let backend = MapBackend::default();
    seawall::init(seawall::Config::new().backend(backend.clone())).await?;
    println!("the function returns {:?}", greeting("world").await);
    let stored = backend.read("cache:greeting:world").await?.ok_or("nothing was stored")?;
    println!("the backend holds {}", String::from_utf8(stored.record.payload)?);
    Ok(())
}
