//! Publishes notices: from the script that makes the change, or else right after it.
//!
//! A host whose pub/sub is sharded lets a script publish only in its own key's slot.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cache_core::backend::{Notice, Result, Shard};
use redis::cmd;

use crate::router::Router;
use crate::scripts::{REMOVE, Step};
use crate::slots::slot_of;

pub(crate) struct Publisher {
    router: Arc<Router>,
    pub channel: String,
    scripts_can_publish: AtomicBool,
}

impl Publisher {
    pub fn new(router: Arc<Router>, channel: String) -> Arc<Self> {
        Arc::new(Self { router, channel, scripts_can_publish: AtomicBool::new(true) })
    }

    /// Tries whether a script on `key` may publish in another slot, and if possible on another master.
    pub async fn find_way(&self, key: &str) -> Result<()> {
        let router = &self.router;
        let shards = router.layout().await?.shards();
        let own = shards.iter().find(|shard| shard.has(slot_of(key)));
        let channels = (0..).map(|tag| format!("{}:#probe:{{{tag}}}", router.namespace));
        let is_apart = |channel: &String| match own.filter(|_| shards.len() > 1) {
            Some(own) => !own.has(slot_of(channel)),
            None => slot_of(channel) != slot_of(key),
        };
        let channel = channels.take(1 << 20).find(is_apart).unwrap_or_default();
        let reply = router.write(&REMOVE.on(key, &[], (&channel, ""))).await?;
        match reply.error() {
            Some(error) if error.is_transient() => Err(error.to_error()),
            error => {
                self.scripts_can_publish.store(error.is_none(), Relaxed);
                if error.is_some() { self.send(&self.channel, "").await } else { Ok(()) }
            }
        }
    }

    /// The two arguments with which a script publishes `notice`. With no channel, it doesn't.
    pub fn for_script(&self, notice: &Notice) -> (&str, String) {
        let channel = if self.scripts_can_publish.load(Relaxed) { &*self.channel } else { "" };
        (channel, notice.to_string())
    }

    /// Call it once such a script has run.
    pub async fn after_script(&self, notice: &Notice) -> Result<()> {
        match self.scripts_can_publish.load(Relaxed) {
            true => Ok(()),
            false => Box::pin(self.send(&self.channel, &notice.to_string())).await,
        }
    }

    /// Publishes through a master that has some of these slots, since others may be down.
    pub async fn publish(&self, slots: &Shard, notice: &Notice) -> Result<()> {
        if !self.scripts_can_publish.load(Relaxed) {
            return self.after_script(notice).await;
        }
        let shards = self.router.layout().await?.shards();
        let anchor = shards.iter().find(|it| it.overlaps(slots)).map_or("", Shard::anchor);
        self.send(&format!("{}:#probe:{anchor}", self.router.namespace), &notice.to_string()).await
    }

    /// Sends it to the master of `key`.
    async fn send(&self, key: &str, message: &str) -> Result<()> {
        let publish = cmd("PUBLISH").arg(&self.channel).arg(message).take();
        self.router.write(&Step::plain(key, publish)).await?.parse()
    }
}
