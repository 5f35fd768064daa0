//! A backend whose notices arrive late: after a delay, and not at all while they are held.

use std::sync::Arc;
use std::time::Duration;

use seawall::Config;
use seawall::backend::{
    Backend, BackendError, Claim, Claimed, Event, Fence, FilterStore, Found, Notice, Prefix,
    Record, Result, TagState, Token, async_trait,
};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

struct LateNotices {
    inner: Arc<dyn Backend>,
    delay: Duration,
    are_held: watch::Receiver<bool>,
}

/// Wraps the backend that `config` chooses. Sending true holds the notices back.
pub fn with_late_notices(config: Config, delay: Duration) -> (Config, watch::Sender<bool>) {
    let inner = config.clone().into_settings().unwrap().backend.unwrap();
    let (hold, are_held) = watch::channel(false);
    (config.backend(LateNotices { inner, delay, are_held }), hold)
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
        tokio::select! {
            error = self.inner.listen(&post) => error,
            () = deliver => unreachable!("the sender is alive"),
        }
    }

    async fn check(&self) -> Result<()> {
        self.inner.check().await
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        self.inner.read(key).await
    }

    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        self.inner.claim(key, claim).await
    }

    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool> {
        self.inner.renew(key, token, lease).await
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()> {
        self.inner.release(key, token, keep_record).await
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        self.inner.store(key, token, record).await
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        self.inner.invalidate(notice).await
    }

    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        self.inner.invalidate_all(notice, fences).await
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        self.inner.clear(prefix, notice).await
    }

    async fn tag(&self, key: &str, life: Duration) -> Result<Token> {
        self.inner.tag(key, life).await
    }

    async fn tags(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>> {
        self.inner.tags(keys, life).await
    }

    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        self.inner.read_tags(keys).await
    }

    fn filters(&self) -> Option<&dyn FilterStore> {
        self.inner.filters()
    }
}
