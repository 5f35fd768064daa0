//! The thread that owns every connection, so that none dies or stalls with a caller's runtime.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::time::Sleep;

static RUNTIME: LazyLock<Option<Handle>> = LazyLock::new(|| {
    let start = || -> std::io::Result<Handle> {
        let name = "seawall-redis";
        let runtime = Builder::new_current_thread().thread_name(name).enable_all().build()?;
        let handle = runtime.handle().clone();
        let run = move || runtime.block_on(std::future::pending::<()>());
        std::thread::Builder::new().name(name.into()).spawn(run)?;
        Ok(handle)
    };
    start().inspect_err(|error| tracing::error!(%error, "seawall could not start its thread")).ok()
});

/// If the thread could not be started, `task` is dropped.
pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    if let Some(runtime) = &*RUNTIME {
        runtime.spawn(task);
    }
}

/// A timer that works on any runtime, with or without timers of its own.
pub(crate) async fn sleep(span: Duration) {
    let timer = |runtime: &Handle| -> Sleep {
        let _inside = runtime.enter();
        tokio::time::sleep(span)
    };
    if let Some(timer) = RUNTIME.as_ref().map(timer) {
        timer.await;
    }
}

/// `None` if `work` takes longer than `span`.
pub(crate) async fn within<F: Future>(span: Duration, work: F) -> Option<F::Output> {
    use futures_util::future::{Either, select};
    match select(std::pin::pin!(work), std::pin::pin!(sleep(span))).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}
