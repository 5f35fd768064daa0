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

/// Never returns. `flags` changes whenever one that is in use is marked.
pub(super) async fn keep_sweeping<E: Eviction>(
    tier: Arc<Tier<E>>,
    env: Arc<Environment>,
    mut flags: watch::Receiver<()>,
) {
    loop {
        let mut flag_changes = flags.clone();
        let flag_marked = async {
            if !tier.has_flags() || flag_changes.changed().await.is_err() {
                std::future::pending().await
            }
        };
        let (signal, flag_marked) = (pin!(tier.sweeper_signal.notified()), pin!(flag_marked));
        env.sweeper_wait(tier.next_sweep(), select(signal, flag_marked)).await;

        let now = env.sweeper_now();
        if tier.has_flags() && flags.has_changed().unwrap_or(false) {
            flags.mark_unchanged();
            tier.plan_scan(now);
        }
        tokio::time::sleep(PAUSE).await;
        tier.sweep(now);
    }
}
