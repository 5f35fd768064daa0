//! Frees expired entries, which capacity alone would keep until they are pushed out.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::clock::Time;

const INTERVAL: Duration = Duration::from_secs(60);

impl Engine {
    pub(super) fn sweep_if_due(self: &Arc<Self>, now: Time) {
        if self.local.is_some() && self.next_sweep.claim_period(now, INTERVAL) {
            let engine = Arc::clone(self);
            self.process.spawn_here(async move { engine.sweep(now).await });
        }
    }

    async fn sweep(&self, now: Time) {
        let Some(local) = &self.local else { return };
        for key in local.dead_keys(now) {
            {
                let _drops = local.defer_drops();
                self.flights.exclude(&key, || {
                    if local.meta(&key).is_some_and(|meta| !meta.is_alive(now)) {
                        local.remove(&key);
                    }
                });
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
