//! A backend whose notices arrive late: after a delay, and not at all while they are held. It can be
//! cut off too.

use std::sync::Arc;
use std::time::Duration;

use seawall::Config;
use seawall::backend::{
    Backend, BackendError, Claim, Claimed, Event, Fence, FilterStore, Found, Marked, Notice,
    Prefix, Record, Result, Servers, Shard, TagState, Token, async_trait,
};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

struct LateNotices {
    inner: Arc<dyn Backend>,
    delay: Duration,
    are_held: watch::Receiver<bool>,
    is_cut_off: watch::Receiver<bool>,
}

impl LateNotices {
    fn reach(&self) -> Result<&dyn Backend> {
        if *self.is_cut_off.borrow() { Err(cut_off()) } else { Ok(&*self.inner) }
    }
}

fn cut_off() -> BackendError {
    BackendError::Unavailable("it is cut off".into())
}

/// Wraps the backend that `config` chooses. Sending true holds the notices back.
pub fn with_late_notices(config: Config, delay: Duration) -> (Config, watch::Sender<bool>) {
    let (hold, are_held) = watch::channel(false);
    (wrap(config, delay, are_held, watch::channel(false).1), hold)
}

/// The same, where sending true cuts the backend off.
#[allow(dead_code)]
pub fn with_outages(config: Config) -> (Config, watch::Sender<bool>) {
    let (cut, is_cut_off) = watch::channel(false);
    (wrap(config, Duration::ZERO, watch::channel(false).1, is_cut_off), cut)
}

fn wrap(
    config: Config,
    delay: Duration,
    are_held: watch::Receiver<bool>,
    is_cut_off: watch::Receiver<bool>,
) -> Config {
    let inner = config.clone().into_settings().unwrap().backend.unwrap();
    config.backend(LateNotices { inner, delay, are_held, is_cut_off })
}

#[async_trait]
impl Backend for LateNotices {
    async fn listen(&self, report: &(dyn Fn(Event) + Send + Sync)) -> BackendError {
        let (sender, mut events) = unbounded_channel();
        let post = |event| drop(sender.send((Instant::now() + self.delay, event)));
        let deliver = async {
            while let Some((due, event)) = events.recv().await {
                sleep_until(due).await;
                let _ = self.are_held.clone().wait_for(|are_held| !are_held).await;
                report(event);
            }
        };
        let mut is_cut_off = self.is_cut_off.clone();
        let cut = async { is_cut_off.wait_for(|is_cut_off| *is_cut_off).await.map(drop) };
        tokio::select! {
            biased;
            Ok(()) = cut => cut_off(),
            error = self.inner.listen(&post) => error,
            () = deliver => unreachable!("the sender is alive"),
        }
    }

    async fn check(&self) -> Result<()> {
        self.reach()?.check().await
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        self.reach()?.read(key).await
    }

    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        self.reach()?.claim(key, claim).await
    }

    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool> {
        self.reach()?.renew(key, token, lease).await
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()> {
        self.reach()?.release(key, token, keep_record).await
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        self.reach()?.store(key, token, record).await
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        self.reach()?.invalidate(notice).await
    }

    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        self.reach()?.invalidate_all(notice, fences).await
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        self.reach()?.clear(prefix, notice).await
    }

    async fn lease_left(&self, key: &str) -> Result<Duration> {
        self.reach()?.lease_left(key).await
    }

    async fn tags(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>> {
        self.reach()?.tags(keys, life).await
    }

    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        self.reach()?.read_tags(keys).await
    }

    fn filters(&self) -> Option<&dyn FilterStore> {
        self.inner.filters()
    }

    fn servers(&self) -> Option<&dyn Servers> {
        self.inner.servers().map(|_| self as _)
    }
}

#[async_trait]
impl Servers for LateNotices {
    fn slot_of(&self, key: &str) -> u16 {
        self.inner.servers().unwrap().slot_of(key)
    }

    fn shards(&self) -> Arc<[Shard]> {
        self.inner.servers().unwrap().shards()
    }

    fn anchors(&self) -> &[String] {
        self.inner.servers().unwrap().anchors()
    }

    fn connection(&self, slot: u16) -> u64 {
        self.inner.servers().unwrap().connection(slot)
    }

    async fn check_shard(&self, shard: &Shard) -> Result<()> {
        self.reach()?.servers().unwrap().check_shard(shard).await
    }

    async fn read_mark(&self, key: &str) -> Result<Marked> {
        self.reach()?.servers().unwrap().read_mark(key).await
    }

    async fn replace_mark(&self, key: &str, old: Option<u64>, new: u64) -> Result<Marked> {
        self.reach()?.servers().unwrap().replace_mark(key, old, new).await
    }
}
