//! A function that compiles bare compiles annotated, and behaves the same.
#![warn(clippy::pedantic)]
#![allow(clippy::unused_async)]

mod arguments;
mod handles;
mod instances;
mod lints;
mod placement;
mod returns;
mod spawns;

use std::cell::Cell;

thread_local! {
    static RUNS: Cell<usize> = const { Cell::new(0) };
}

/// Counts a run of a body, and passes `value` on.
fn ran<T>(value: T) -> T {
    RUNS.set(RUNS.get() + 1);
    value
}

/// The runs since the last call.
fn runs() -> usize {
    RUNS.take()
}

fn send<F: Future + Send>(future: F) -> F {
    future
}

#[tokio::test]
async fn an_isolated_test_may_run_the_programs_own_start_up() {
    let _guard = seawall::testing::isolate();
    for _ in 0..2 {
        let config = seawall::Config::new().mode(seawall::Mode::Tiered);
        assert!(seawall::init(config).await.is_ok());
    }
}
