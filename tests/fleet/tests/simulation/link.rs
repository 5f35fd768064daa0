//! One process's unreliable way to the example backend.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use seawall::backend::{
    Backend, BackendError, Claim, Claimed, Event, Fence, Filter, FilterHash, FilterShape,
    FilterStore, Found, Marked, Notice, Prefix, Presence, Record, Result, Servers, Shard, TagState,
    Token, async_trait,
};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::masters::{Masters, SLOTS, slot_of};

pub const LONGEST_NOTICE: Duration = Duration::from_millis(40);
pub const LONGEST_DELAY: u64 = 4;
/// Past the engine's deadline, so that requests take effect after their callers have left.
pub const LONGEST_FLAKY_DELAY: u64 = 400;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Good,
    /// Requests are late, repeated, lost or unanswered.
    Flaky,
    /// Nothing gets through, and nothing says so.
    Silent,
    Refusing,
}

#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    store: Masters,
    anchors: Vec<String>,
    /// Whether it may ask a server who that is. If not, each new connection counts as another.
    knows_servers: bool,
    /// How fast the store's clock runs, against this process's.
    store_rate: f64,
    random: Mutex<Rng>,
    /// For each master.
    health: Mutex<[Health; 3]>,
    reconnections: Mutex<[u64; 3]>,
    /// While it is set, notices are lost. The subscription learns of that only afterwards.
    deaf: watch::Sender<bool>,
}

fn scaled(span: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(span.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

fn rescale(record: &mut Record, factor: f64) {
    (record.fresh_for, record.keep_for) =
        (scaled(record.fresh_for, factor), scaled(record.keep_for, factor));
}

impl Link {
    pub fn new(store: &Masters, store_rate: f64, seed: u64) -> Self {
        Self(Arc::new(Shared {
            store: store.clone(),
            anchors: match store.count() {
                0 | 1 => vec![String::new()],
                _ => (0..SLOTS).map(|slot| format!("{{{slot}}}")).collect(),
            },
            knows_servers: seed % 4 != 3,
            store_rate,
            random: Mutex::new(Rng::with_seed(seed)),
            health: Mutex::new([Health::Good; 3]),
            reconnections: Mutex::default(),
            deaf: watch::Sender::new(false),
        }))
    }

    pub fn set_health(&self, health: Health) {
        *self.0.health.lock() = [health; 3];
    }

    pub fn set_health_of(&self, master: usize, health: Health) {
        self.0.health.lock()[master] = health;
    }

    pub fn reconnect(&self, master: usize) {
        self.0.reconnections.lock()[master] += 1;
    }

    fn connection_to(&self, master: usize) -> u64 {
        let run = self.0.store.state().runs[master];
        (run << 32 | self.0.reconnections.lock()[master] << 8) + master as u64 + 1
    }

    fn server(&self, master: usize) -> u64 {
        let connection = self.connection_to(master);
        if self.0.knows_servers { connection >> 32 } else { connection }
    }

    pub fn set_deaf(&self, deaf: bool) {
        self.0.deaf.send_if_modified(|was| std::mem::replace(was, deaf) != deaf);
    }

    fn up_to(&self, millis: u64) -> Duration {
        Duration::from_millis(self.0.random.lock().u64(..=millis))
    }

    /// A request that has left takes effect even if its caller does not wait for it, unless its master
    /// is replaced first.
    async fn send<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        master: usize,
        request: impl Fn(Masters) -> F + Send + 'static,
    ) -> Result<T> {
        let health = self.0.health.lock()[master];
        let flaky = |percent| health == Health::Flaky && self.0.random.lock().u8(..100) < percent;
        let delay = || self.up_to(if flaky(20) { LONGEST_FLAKY_DELAY } else { LONGEST_DELAY });
        let broken = || Err(BackendError::Unavailable("the link broke".into()));
        if health == Health::Refusing {
            return Err(BackendError::Refused("out of memory".into()));
        } else if health == Health::Silent || flaky(10) {
            return std::future::pending().await;
        }
        let (there, again, back) = (delay(), flaky(20).then(delay), delay());
        let (store, (reply, replied)) = (self.0.store.clone(), oneshot::channel());
        let run = store.state().runs[master];
        tokio::spawn(async move {
            let mut answer = broken();
            for delay in [there].into_iter().chain(again) {
                sleep(delay).await;
                let is_same_run = store.state().runs[master] == run;
                answer = if is_same_run { request(store.clone()).await } else { broken() };
            }
            let _ = reply.send(answer);
        });
        let answer = replied.await.unwrap_or_else(|_| broken());
        sleep(back).await;
        if flaky(10) { broken() } else { answer }
    }

    fn to_store(&self, span: Duration) -> Duration {
        scaled(span, 1.0 / self.0.store_rate)
    }

    fn as_seen(&self, mut found: Option<Found>) -> Option<Found> {
        found.iter_mut().for_each(|found| rescale(&mut found.record, self.0.store_rate));
        found
    }
}

/// Sends `$call` to the master of `$key`, over owned copies of the named arguments.
macro_rules! send {
    ($link:ident, $key:expr, |$store:ident $(, $argument:ident)*| $call:expr) => {{
        let master = $link.0.store.master_of($key);
        $(let $argument = $argument.to_owned();)*
        $link.send(master, move |$store| {
            $(let $argument = $argument.clone();)*
            async move { $call.await }
        }).await
    }};
}

#[async_trait]
impl Backend for Link {
    async fn check(&self) -> Result<()> {
        send!(self, "", |store| store.cells.check())
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        Ok(self.as_seen(send!(self, key, |store, key| store.cells.read(&key))?))
    }

    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        let mut claim = claim.clone();
        claim.lease = self.to_store(claim.lease);
        let mut claimed = send!(self, key, |store, key, claim| store.cells.claim(&key, &claim))?;
        claimed.found = self.as_seen(claimed.found);
        Ok(claimed)
    }

    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool> {
        let lease = self.to_store(lease);
        send!(self, key, |store, key| store.cells.renew(&key, token, lease))
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()> {
        send!(self, key, |store, key| store.cells.release(&key, token, keep_record))
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        let mut record = record.clone();
        rescale(&mut record, 1.0 / self.0.store_rate);
        send!(self, key, |store, key, record| store.cells.store(&key, token, &record))
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        send!(self, &notice.key, |store, notice| store.cells.invalidate(&notice))
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        let masters =
            self.0.store.shards().iter().map(|it| it.overlaps(prefix.shard())).collect::<Vec<_>>();
        let masters = (0..masters.len().max(1)).filter(|it| masters.get(*it) != Some(&false));
        // A backend puts its own deadline on each step of a clear.
        within_a_second(async {
            let mut last = 0;
            for master in masters.collect::<Vec<_>>() {
                let prefix = prefix.clone();
                let remove = move |store: Masters| {
                    let prefix = prefix.clone();
                    async move { store.remove_all(&prefix, master).await }
                };
                self.send(master, remove).await?;
                last = master;
            }
            let notice = notice.clone();
            let publish = move |store: Masters| {
                let notice = notice.clone();
                async move { store.cells.invalidate(&notice).await }
            };
            self.send(last, publish).await
        })
        .await
    }

    async fn lease_left(&self, key: &str) -> Result<Duration> {
        send!(self, key, |store, key| store.cells.lease_left(&key))
    }

    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        let mut states = send!(self, &keys[0], |store, keys| store.cells.read_tags(&keys))?;
        states
            .iter_mut()
            .flatten()
            .for_each(|state| state.age = scaled(state.age, self.0.store_rate));
        Ok(states)
    }

    async fn tags(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>> {
        let mut states = send!(self, &keys[0], |store, keys| store.cells.tags(&keys, life))?;
        states.iter_mut().for_each(|state| state.age = scaled(state.age, self.0.store_rate));
        Ok(states)
    }

    /// As on Redis, the tag may be removed a while after the cell, with others' calls between.
    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        let between = self.up_to(LONGEST_DELAY);
        let apply = async move |store: Masters, notice: Notice, mut fences: Vec<Fence>| {
            let runs = store.state().runs;
            for cell in fences.iter_mut().filter_map(|fence| fence.cell.take()) {
                store.cells.fence_silently(&cell, notice.change);
            }
            sleep(between).await;
            if store.state().runs != runs {
                return Err(BackendError::Unavailable("the server was replaced".into()));
            }
            store.cells.invalidate_all(&notice, &fences).await
        };
        send!(self, &fences[0].tag, |store, notice, fences| apply(store, notice, fences))
    }

    async fn listen(&self, report: &(dyn Fn(Event) + Send + Sync)) -> BackendError {
        let mut deaf = self.0.deaf.subscribe();
        if !*deaf.borrow_and_update() {
            let (sender, mut events) = unbounded_channel();
            let delay = || self.up_to(LONGEST_NOTICE.as_millis() as u64);
            let post = |event| drop(sender.send((Instant::now() + delay(), event)));
            let deliver = async {
                while let Some((due, event)) = events.recv().await {
                    sleep_until(due).await;
                    report(event);
                }
            };
            tokio::select! {
                biased;
                _ = deaf.changed() => {}
                _ = self.0.store.cells.listen(&post) => {}
                () = deliver => {}
            }
        }
        let _ = deaf.wait_for(|deaf| !deaf).await;
        BackendError::Unavailable("notices were lost".into())
    }

    fn filters(&self) -> Option<&dyn FilterStore> {
        Some(self)
    }

    fn servers(&self) -> Option<&dyn Servers> {
        (self.0.store.count() > 0).then_some(self)
    }
}

#[async_trait]
impl Servers for Link {
    fn slot_of(&self, key: &str) -> u16 {
        slot_of(key)
    }

    fn shards(&self) -> Arc<[Shard]> {
        self.0.store.shards()
    }

    fn anchors(&self) -> &[String] {
        &self.0.anchors
    }

    fn connection(&self, slot: u16) -> u64 {
        self.connection_to(self.0.store.master_at(slot))
    }

    async fn check_shard(&self, shard: &Shard) -> Result<()> {
        send!(self, shard.anchor(), |store| store.cells.check())
    }

    async fn read_mark(&self, key: &str) -> Result<Marked> {
        let server = self.server(self.0.store.master_of(key));
        let read = async |store: Masters, key| Ok(store.state().marks.get::<String>(&key).copied());
        Ok(Marked::new(send!(self, key, |store, key| read(store, key))?, server))
    }

    async fn replace_mark(&self, key: &str, old: Option<u64>, new: u64) -> Result<Marked> {
        let server = self.server(self.0.store.master_of(key));
        let replace = async move |store: Masters, key: String| {
            let marks = &mut store.state().marks;
            if marks.get(&key).copied() == old {
                marks.insert(key.clone(), new);
            }
            Ok(marks.get(&key).copied())
        };
        Ok(Marked::new(send!(self, key, |store, key| replace(store, key))?, server))
    }
}

async fn within_a_second<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(BackendError::Unavailable("no answer".into()));
    tokio::time::timeout(Duration::from_secs(1), work).await.unwrap_or_else(late)
}

#[async_trait]
impl FilterStore for Link {
    async fn look_up(&self, key: &str, hash: FilterHash) -> Result<Presence> {
        send!(self, key, |store, key| store.filters().look_up(&key, hash))
    }

    async fn add(&self, key: &str, hash: FilterHash) -> Result<()> {
        send!(self, key, |store, key| store.filters().add(&key, hash))
    }

    async fn begin_rebuild(&self, key: &str, shape: FilterShape) -> Result<Token> {
        within_a_second(async {
            send!(self, key, |store, key| store.filters().begin_rebuild(&key, shape))
        })
        .await
    }

    async fn finish_rebuild(&self, key: &str, token: Token, built: &Filter) -> Result<bool> {
        within_a_second(async {
            send!(self, key, |store, key, built| store
                .filters()
                .finish_rebuild(&key, token, &built))
        })
        .await
    }

    async fn remove(&self, key: &str) -> Result<()> {
        send!(self, key, |store, key| store.filters().remove(&key))
    }
}
