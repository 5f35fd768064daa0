//! The task that drops a cache's expired entries, though no call comes.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use tokio::sync::watch;

use super::eviction::Eviction;
use super::tier::Tier;
use crate::environment::Environment;

/// The wait before each sweep, so that one sweep takes many entries. An entry is dropped within
/// twice this.
const PAUSE: Duration = Duration::from_millis(400);

/// Never returns. `tags` changes whenever a tag in use is invalidated.
pub(super) async fn keep_sweeping<E: Eviction>(
    tier: Arc<Tier<E>>,
    env: Arc<Environment>,
    mut tags: watch::Receiver<()>,
) {
    loop {
        let mut tag_changes = tags.clone();
        let tag_invalidated = async {
            if !tier.has_tags() || tag_changes.changed().await.is_err() {
                std::future::pending().await
            }
        };
        let (signal, tag_invalidated) =
            (pin!(tier.sweeper_signal.notified()), pin!(tag_invalidated));
        env.sweeper_wait(tier.next_sweep(), select(signal, tag_invalidated)).await;

        let now = env.sweeper_now();
        if tier.has_tags() && tags.has_changed().unwrap_or(false) {
            tags.mark_unchanged();
            tier.plan_scan(now);
        }
        tokio::time::sleep(PAUSE).await;
        tier.sweep(now);
    }
}
