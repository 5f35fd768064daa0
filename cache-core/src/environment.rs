//! The one source of time, randomness and background tasks, so that a fleet can be simulated.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::task::AbortHandle;

use crate::clock::{Clock, Time, nanos};

/// Upkeep (notices, lease renewal, retries) has a thread of its own, so it outlives the program's
/// runtimes and goes on while a load blocks their workers.
static UPKEEP: LazyLock<Option<Handle>> = LazyLock::new(|| {
    let start = || -> std::io::Result<Handle> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("seawall".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(handle)
    };
    start().inspect_err(|error| tracing::error!(%error, "seawall could not start its thread")).ok()
});

pub(crate) struct Environment {
    pub clock: Clock,
    random: Mutex<fastrand::Rng>,
    /// Where upkeep runs in place of its own thread.
    test_runtime: Option<Handle>,
}

impl Environment {
    pub fn real() -> Self {
        Self {
            clock: Clock::system(),
            random: Mutex::new(fastrand::Rng::with_seed(RandomState::new().hash_one(0))),
            test_runtime: None,
        }
    }

    #[cfg(feature = "testing")]
    pub fn simulated(runtime: Handle, seed: u64) -> Self {
        Self {
            clock: Clock::Tokio { origin: tokio::time::Instant::now() },
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            test_runtime: Some(runtime),
        }
    }

    pub fn is_simulated(&self) -> bool {
        self.test_runtime.is_some()
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn random(&self) -> u64 {
        self.random.lock().u64(..)
    }

    pub fn random_up_to(&self, most: Duration) -> Duration {
        Duration::from_nanos(self.random.lock().u64(..=nanos(most)))
    }

    /// Starts a task of the engine's own. It never runs a cached function's body.
    pub fn spawn_upkeep(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Option<AbortHandle> {
        let runtime = self.test_runtime.as_ref().or_else(|| UPKEEP.as_ref())?;
        Some(runtime.spawn(task).abort_handle())
    }
}
