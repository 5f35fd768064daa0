//! Seawall's own threads, each started at first use.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};

/// Timers and upkeep (notices, lease renewal, retries) have a thread of their own, so they outlive
/// the program's runtimes and go on while a load blocks their workers.
pub(crate) static UPKEEP: LazyLock<Option<Handle>> = LazyLock::new(|| start("seawall"));

/// Expired values are dropped on another, since that runs the user's `Drop` and may take long.
pub(crate) static SWEEPER: LazyLock<Option<Handle>> = LazyLock::new(|| start("seawall-sweeper"));

fn start(name: &str) -> Option<Handle> {
    let start = || -> std::io::Result<Handle> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(handle)
    };
    start().inspect_err(|error| tracing::error!(%error, "seawall could not start its thread")).ok()
}
