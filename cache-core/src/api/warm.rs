//! Filling a cache at a pace that the database can bear.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use crate::clock::Clock;
use crate::process::Process;

use crate::context::warming::has_failed;

const MOST_FAILED_KEYS: usize = 1_000;
/// How far the pace may catch up after a stall. Tokio's timers are too coarse to allow none.
const CATCH_UP: Duration = Duration::from_millis(50);

/// Calls a cached function for each of `keys`: by default 500 a second, 8 at a time.
///
/// A call counts as failed when its load fails or is refused, even if a stale value or a fallback
/// hides that. Nothing runs until the result is awaited, and dropping it stops the run.
pub fn warm<'a, K, F>(
    keys: impl IntoIterator<Item = K, IntoIter: Send + 'a>,
    mut call: impl FnMut(K) -> F + Send + 'a,
) -> Warm<'a, K>
where
    F: Future + Send + 'a,
{
    Warm {
        keys: Box::new(keys.into_iter()),
        call: Box::new(move |key| Box::pin(has_failed(call(key)))),
        rate: 500,
        concurrency: 8,
        on_progress: None,
    }
}

type Observer<'a, K> = Box<dyn FnMut(&WarmReport<K>) + Send + 'a>;

/// A warm-up that has yet to be awaited. See [`warm`].
#[must_use = "a warm-up does nothing until it is awaited"]
pub struct Warm<'a, K> {
    keys: Box<dyn Iterator<Item = K> + Send + 'a>,
    /// Tells whether the call failed.
    call: Box<dyn FnMut(K) -> BoxFuture<'a, bool> + Send + 'a>,
    rate: u32,
    concurrency: usize,
    on_progress: Option<Observer<'a, K>>,
}

/// How far a [`warm`] has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WarmReport<K> {
    /// Calls that have ended, failed ones too.
    pub done: u64,
    /// Calls that failed.
    pub failed: u64,
    /// The first 1,000 keys that failed.
    pub failed_keys: Vec<K>,
    /// The time since the start.
    pub elapsed: Duration,
}

impl<'a, K: Clone> Warm<'a, K> {
    /// How many calls start each second, at least 1.
    pub fn rate(mut self, per_second: u32) -> Self {
        self.rate = per_second.max(1);
        self
    }

    /// How many calls run at once, at least 1.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.concurrency = calls.max(1);
        self
    }

    /// Is told after each call.
    pub fn on_progress(mut self, tell: impl FnMut(&WarmReport<K>) + Send + 'a) -> Self {
        self.on_progress = Some(Box::new(tell));
        self
    }

    async fn run(mut self) -> WarmReport<K> {
        let clock = Process::isolated().map_or(Clock::System, |process| process.env.clock.clone());
        let started = clock.now();
        let mut report =
            WarmReport { done: 0, failed: 0, failed_keys: Vec::new(), elapsed: Duration::ZERO };
        let (mut running, mut due, mut next) = (FuturesUnordered::new(), started, self.keys.next());
        while next.is_some() || !running.is_empty() {
            let can_start = next.is_some() && running.len() < self.concurrency;
            if can_start
                && due <= clock.now()
                && let Some(key) = next.take()
            {
                let failed = (self.call)(key.clone());
                running.push(failed.map(move |failed| failed.then_some(key)));
                let behind = (clock.now() - due).saturating_sub(CATCH_UP);
                due = due + behind + Duration::from_secs(1) / self.rate;
                next = self.keys.next();
                continue;
            }
            let ended = match (can_start, running.is_empty()) {
                (false, _) => running.next().await,
                (true, true) => clock.sleep_until(due).map(|()| None).await,
                (true, false) => clock.before(due, running.next()).await.flatten(),
            };
            let Some(failed_key) = ended else { continue };
            report.done += 1;
            report.failed += u64::from(failed_key.is_some());
            report.failed_keys.extend(failed_key);
            report.failed_keys.truncate(MOST_FAILED_KEYS);
            report.elapsed = clock.now() - started;
            if let Some(tell) = &mut self.on_progress {
                tell(&report);
            }
        }
        report
    }
}

impl<'a, K: Clone + Send + 'a> IntoFuture for Warm<'a, K> {
    type Output = WarmReport<K>;
    type IntoFuture = BoxFuture<'a, WarmReport<K>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
