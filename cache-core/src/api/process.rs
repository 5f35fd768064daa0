//! Operations on the whole process.

use std::fmt::Display;

use crate::budget::{Budget, default_max_bytes};
use crate::drive::write;
use crate::error::{Error, InitError};
use crate::process::{self, Process, install};
use crate::registry::{check_names, hide_declared_secrets};
use crate::settings::{Mode, Settings};
use crate::task_locals::TaskLocals;

#[allow(missing_docs)]
pub async fn init(
    task_locals: TaskLocals,
    settings: Result<Settings, InitError>,
) -> Result<(), InitError> {
    check_names()?;
    hide_declared_secrets();
    if let Some(process) = Process::isolated() {
        process.register_in_test(task_locals);
        return Ok(());
    }
    let settings = settings?;
    let mode = settings.mode;
    super::export::keep_publishing();
    install(settings).await?;
    tracing::info!(?mode, "caching has started");
    if matches!(mode, Mode::Memory | Mode::Tiered) && !crate::local::IS_BUILT_IN {
        tracing::warn!(
            ?mode,
            "without seawall's feature `memory` or `moka`, nothing is kept in memory"
        );
    }
    Ok(())
}

/// Invalidates every entry that has `tag`, in every cache and process, in constant time.
///
/// It has the guarantees of [`Cache::invalidate`](crate::Cache::invalidate).
pub fn invalidate_tag<T: Display>(tag: T) -> impl Future<Output = Result<(), Error>> + Send {
    let tag = tag.to_string();
    async move {
        let process = Process::current("seawall::invalidate_tag");
        write::invalidate(&process, vec![process.tag_target(&tag)]).await
    }
}

/// The bound on the memory of all caches' local tiers in this process, and how much they take.
pub fn budget() -> Budget {
    let before_any_use = || {
        let max_bytes = Settings::from_env().0.max_bytes;
        Budget { max_bytes: max_bytes.unwrap_or_else(default_max_bytes), bytes: 0 }
    };
    Process::current_if_started().map_or_else(before_any_use, |process| process.budget.read())
}

/// Stops background reloads, sends the invalidations that are queued or delayed, and gives this
/// process's leases and locks back. Call it when the program has stopped serving. A call that still
/// comes reloads a stale value itself.
///
/// It waits until the delayed ones are due: up to the longest `again_after`, or 5 s after a write
/// that was cancelled. Those that are more than 30 s away are sent early, with a warning.
/// The later repeats of a cancelled write, and those of a write through a connection, are sent at once.
///
/// It retries for 30 s. An error means that the backend still lacks some, which are lost if the program exits now.
pub async fn shutdown() -> Result<(), Error> {
    process::shutdown().await
}
