//! One process's unreliable way to the example backend.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use seawall::backend::{
    Backend, BackendError, Claim, Claimed, Event, Fence, Filter, FilterHash, FilterShape,
    FilterStore, Found, Notice, Prefix, Presence, Record, Result, TagState, Token, async_trait,
};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::map_backend::MapBackend;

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
    store: MapBackend,
    /// How fast the store's clock runs, against this process's.
    store_rate: f64,
    random: Mutex<Rng>,
    health: Mutex<Health>,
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

fn filters(store: &MapBackend) -> &dyn FilterStore {
    store.filters().unwrap()
}

impl Link {
    pub fn new(store: &MapBackend, store_rate: f64, seed: u64) -> Self {
        Self(Arc::new(Shared {
            store: store.clone(),
            store_rate,
            random: Mutex::new(Rng::with_seed(seed)),
            health: Mutex::new(Health::Good),
            deaf: watch::Sender::new(false),
        }))
    }

    pub fn set_health(&self, health: Health) {
        *self.0.health.lock() = health;
    }

    pub fn set_deaf(&self, deaf: bool) {
        self.0.deaf.send_if_modified(|was| std::mem::replace(was, deaf) != deaf);
    }

    fn up_to(&self, millis: u64) -> Duration {
        Duration::from_millis(self.0.random.lock().u64(..=millis))
    }

    /// A request that has left takes effect even if its caller does not wait for it.
    async fn send<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        request: impl Fn(MapBackend) -> F + Send + 'static,
    ) -> Result<T> {
        let health = *self.0.health.lock();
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
        tokio::spawn(async move {
            sleep(there).await;
            let mut answer = request(store.clone()).await;
            if let Some(again) = again {
                sleep(again).await;
                answer = request(store).await;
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

/// Sends `$call`, over owned copies of the named arguments.
macro_rules! send {
    ($link:ident, |$store:ident $(, $argument:ident)*| $call:expr) => {{
        $(let $argument = $argument.to_owned();)*
        $link.send(move |$store| {
            $(let $argument = $argument.clone();)*
            async move { $call.await }
        }).await
    }};
}

#[async_trait]
impl Backend for Link {
    async fn check(&self) -> Result<()> {
        send!(self, |store| store.check())
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        Ok(self.as_seen(send!(self, |store, key| store.read(&key))?))
    }

    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        let mut claim = claim.clone();
        claim.lease = self.to_store(claim.lease);
        let mut claimed = send!(self, |store, key, claim| store.claim(&key, &claim))?;
        claimed.found = self.as_seen(claimed.found);
        Ok(claimed)
    }

    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool> {
        let lease = self.to_store(lease);
        send!(self, |store, key| store.renew(&key, token, lease))
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()> {
        send!(self, |store, key| store.release(&key, token, keep_record))
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        let mut record = record.clone();
        rescale(&mut record, 1.0 / self.0.store_rate);
        send!(self, |store, key, record| store.store(&key, token, &record))
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        send!(self, |store, notice| store.invalidate(&notice))
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        // A backend puts its own deadline on each step of a clear.
        let cleared = async { send!(self, |store, prefix, notice| store.clear(&prefix, &notice)) };
        within_a_second(cleared).await
    }

    async fn lease_left(&self, key: &str) -> Result<Duration> {
        send!(self, |store, key| store.lease_left(&key))
    }

    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        let mut states = send!(self, |store, keys| store.read_tags(&keys))?;
        states
            .iter_mut()
            .flatten()
            .for_each(|state| state.age = scaled(state.age, self.0.store_rate));
        Ok(states)
    }

    async fn tags(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>> {
        let mut states = send!(self, |store, keys| store.tags(&keys, life))?;
        states.iter_mut().for_each(|state| state.age = scaled(state.age, self.0.store_rate));
        Ok(states)
    }

    /// As on Redis, the tag may be removed a while after the cell, with others' calls between.
    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        let between = self.up_to(LONGEST_DELAY);
        let apply = async move |store: MapBackend, notice: Notice, mut fences: Vec<Fence>| {
            for cell in fences.iter_mut().filter_map(|fence| fence.cell.take()) {
                store.fence_silently(&cell, notice.change);
            }
            sleep(between).await;
            store.invalidate_all(&notice, &fences).await
        };
        send!(self, |store, notice, fences| apply(store, notice, fences))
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
                _ = self.0.store.listen(&post) => {}
                () = deliver => {}
            }
        }
        let _ = deaf.wait_for(|deaf| !deaf).await;
        BackendError::Unavailable("notices were lost".into())
    }

    fn filters(&self) -> Option<&dyn FilterStore> {
        Some(self)
    }
}

async fn within_a_second<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(BackendError::Unavailable("no answer".into()));
    tokio::time::timeout(Duration::from_secs(1), work).await.unwrap_or_else(late)
}

#[async_trait]
impl FilterStore for Link {
    async fn look_up(&self, key: &str, hash: FilterHash) -> Result<Presence> {
        send!(self, |store, key| filters(&store).look_up(&key, hash))
    }

    async fn add(&self, key: &str, hash: FilterHash) -> Result<()> {
        send!(self, |store, key| filters(&store).add(&key, hash))
    }

    async fn begin_rebuild(&self, key: &str, shape: FilterShape) -> Result<Token> {
        within_a_second(async {
            send!(self, |store, key| filters(&store).begin_rebuild(&key, shape))
        })
        .await
    }

    async fn finish_rebuild(&self, key: &str, token: Token, built: &Filter) -> Result<bool> {
        within_a_second(async {
            send!(self, |store, key, built| filters(&store).finish_rebuild(&key, token, &built))
        })
        .await
    }

    async fn remove(&self, key: &str) -> Result<()> {
        send!(self, |store, key| filters(&store).remove(&key))
    }
}
