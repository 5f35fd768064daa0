//! Background work that runs for several caches side by side, so that none waits for another's.

use std::collections::BTreeSet;
use std::future::pending;
use std::pin::pin;

use futures_util::future::{BoxFuture, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

/// At most one job runs under each name.
pub(crate) struct Jobs<'a, N> {
    names: BTreeSet<N>,
    running: FuturesUnordered<BoxFuture<'a, N>>,
}

impl<'a, N: Ord + Clone + Send + 'a> Jobs<'a, N> {
    pub fn new() -> Self {
        Self { names: BTreeSet::new(), running: FuturesUnordered::new() }
    }

    /// Drops `job` if one of that name is running.
    pub fn start(&mut self, name: N, job: impl Future<Output = ()> + Send + 'a) {
        if self.names.insert(name.clone()) {
            self.running.push(job.map(|()| name).boxed());
        }
    }

    /// Runs them until one ends.
    pub async fn finish_one(&mut self) {
        match self.running.next().await {
            Some(name) => drop(self.names.remove(&name)),
            None => pending().await,
        }
    }

    /// Runs them until `signal` completes.
    pub async fn run_until(&mut self, signal: impl Future) {
        let run = async {
            loop {
                self.finish_one().await;
            }
        };
        select(pin!(signal), pin!(run)).await;
    }
}
