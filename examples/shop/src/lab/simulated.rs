//! A runtime whose clock moves only when it is told to, with caches of its own in memory.

use crate::error::Result;

pub async fn on_simulated_clock<T: Send + 'static, F: Future<Output = Result<T>>>(
    experiment: impl FnOnce() -> F + Send + 'static,
) -> Result<T> {
    #[tokio::main(flavor = "current_thread", start_paused = true)]
    async fn run<F: Future>(experiment: impl FnOnce() -> F) -> F::Output {
        let _guard = seawall::testing::isolate();
        // A paused clock jumps to the next timer whenever the runtime waits for SQLite, unless a
        // blocking task is running.
        let (_running, ended) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || ended.recv());
        experiment().await
    }
    let outcome = tokio::task::spawn_blocking(|| run(experiment)).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
