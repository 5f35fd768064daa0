//! One measurement on several threads at once.

use std::sync::Barrier;

use tokio::runtime::Runtime;

/// The largest of the threads' times. Each thread is given its number, and a barrier at which to
/// wait before it starts its clock.
pub fn slowest(
    runtime: &Runtime,
    threads: u64,
    measure: impl AsyncFn(u64, &Barrier) -> f64 + Sync,
) -> f64 {
    let (start, measure) = (&Barrier::new(threads as usize), &measure);
    std::thread::scope(|scope| {
        let spawn = |thread| scope.spawn(move || runtime.block_on(measure(thread, start)));
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).fold(0.0, f64::max)
    })
}
