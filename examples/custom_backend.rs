//! `cargo run --example custom_backend`
//!
//! A `Backend` on a map in memory. A real one does the same with its store's transactions, and is
//! checked with `seawall::testing::conformance`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use seawall::backend::{
    Backend, BackendError, Change, Claim, ClaimMode, Claimed, Event, FilterStore, Found, Lease,
    MemoryFilters, Notice, Prefix, Record, Result, Token, async_trait,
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
    slots: BTreeMap<String, Slot>,
    tokens: u64,
    listeners: Vec<UnboundedSender<Notice>>,
}

struct Slot {
    token: Token,
    /// A record, and when it was stored.
    record: Option<(Record, Instant)>,
    leased_until: Option<Instant>,
}

impl Slot {
    fn found(&self) -> Option<Found> {
        let (mut record, stored_at) = self.record.clone()?;
        record.fresh_for = record.fresh_for.saturating_sub(stored_at.elapsed());
        record.keep_for = record.keep_for.saturating_sub(stored_at.elapsed());
        (!record.keep_for.is_zero()).then(|| Found::new(record, self.token))
    }
}

impl Store {
    /// The slot, with a new token if it had none or `fence` is set.
    fn slot(&mut self, key: &str, fence: bool) -> &mut Slot {
        self.tokens += 1;
        let token = Token(self.tokens);
        let empty = Slot { token, record: None, leased_until: None };
        let slot = self.slots.entry(key.to_owned()).or_insert(empty);
        if fence {
            (slot.token, slot.leased_until) = (token, None);
        }
        slot
    }

    fn leased(&mut self, key: &str, token: Token) -> Option<&mut Slot> {
        self.slots.get_mut(key).filter(|slot| slot.token == token && slot.leased_until.is_some())
    }

    fn publish(&mut self, notice: &Notice) {
        self.listeners.retain(|listener| listener.send(notice.clone()).is_ok());
    }
}

impl MapBackend {
    fn lock(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }

    /// Drops one slot or tag, as a store that is short of memory does. Any may go at any time.
    pub fn evict(&self, index: usize) {
        let mut store = self.lock();
        let key = store.slots.keys().nth(index % store.slots.len().max(1)).cloned();
        store.slots.remove(&key.unwrap_or_default());
    }
}

#[async_trait]
impl Backend for MapBackend {
    async fn check(&self) -> Result<()> {
        Ok(())
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        Ok(self.lock().slots.get(key).and_then(Slot::found))
    }

    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        let mut store = self.lock();
        if let ClaimMode::Seize(notice) = &claim.mode {
            store.slots.remove(key);
            store.publish(notice);
        }
        let slot = store.slot(key, false);
        let found = slot.found();
        let lease = if found.as_ref().is_some_and(|found| claim.accepts(found)) {
            Lease::NotNeeded
        } else if slot.leased_until.is_none_or(|until| until <= Instant::now()) {
            let slot = store.slot(key, true);
            slot.leased_until = Some(Instant::now() + claim.lease);
            Lease::Granted(slot.token)
        } else if claim.mode == ClaimMode::Adopt {
            Lease::Adopted(slot.token)
        } else {
            Lease::Busy(slot.token)
        };
        Ok(Claimed::new(found, lease))
    }

    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool> {
        let until = Some(Instant::now() + lease);
        Ok(self.lock().leased(key, token).map(|slot| slot.leased_until = until).is_some())
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()> {
        let mut store = self.lock();
        if let Some(slot) = store.leased(key, token) {
            slot.leased_until = None;
            slot.record.take_if(|_| !keep_record);
            store.publish(&Notice::settled(key));
        }
        Ok(())
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        let mut store = self.lock();
        if let Some(slot) = store.leased(key, token) {
            (slot.record, slot.leased_until) = (Some((record.clone(), Instant::now())), None);
            store.publish(&Notice::settled(key));
        }
        Ok(store.slots.get(key).is_some_and(|slot| slot.token == token))
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        let mut store = self.lock();
        if notice.change == Change::Expired {
            let slot = store.slot(&notice.key, true);
            slot.record = slot.found().map(|Found { mut record, .. }| {
                record.keep_for -= std::mem::take(&mut record.fresh_for);
                (record, Instant::now())
            });
        } else {
            store.slots.remove(&notice.key);
        }
        store.publish(notice);
        Ok(())
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        let mut store = self.lock();
        store.slots.retain(|key, _| !prefix.contains(key));
        store.publish(notice);
        Ok(())
    }

    async fn tag(&self, key: &str, _life: Duration) -> Result<Token> {
        Ok(self.lock().slot(key, false).token)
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
