//! The one source of time, randomness and background tasks, so that a fleet can be simulated.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::awake::Awake;
use crate::clock::{Clock, Time, nanos};
use crate::threads::{SWEEPER, UPKEEP};

/// How often the sweeper thread looks at a test's clock, which can jump.
const TEST_CLOCK_POLL: Duration = Duration::from_millis(100);

/// `RandomState` alone gives the same seed in all workers that were forked from one parent.
fn unique_seed() -> u64 {
    RandomState::new().hash_one((std::process::id(), SystemTime::now()))
}

pub(crate) struct Environment {
    pub clock: Clock,
    pub awake: Awake,
    random: Mutex<fastrand::Rng>,
    /// In a test, the runtime whose clock is used, and where upkeep runs.
    test_runtime: Option<Handle>,
    /// Whether sweepers run there too. In a user's test they don't: a paused clock jumps to the
    /// next timer whenever the test waits for real I/O, which would expire its entries.
    sweeps_in_test_runtime: bool,
}

impl Environment {
    pub fn real() -> Self {
        Self {
            clock: Clock::System,
            awake: Awake::default(),
            random: Mutex::new(fastrand::Rng::with_seed(unique_seed())),
            test_runtime: None,
            sweeps_in_test_runtime: false,
        }
    }

    /// Wholly on the current runtime, so that a seed replays exactly.
    #[cfg(any(test, feature = "testing"))]
    pub fn simulated(seed: u64) -> Self {
        Self {
            clock: Clock::Tokio { origin: tokio::time::Instant::now() },
            awake: Awake::default(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            test_runtime: Some(Handle::current()),
            sweeps_in_test_runtime: true,
        }
    }

    /// For a user's test.
    #[cfg(feature = "testing")]
    pub fn isolated() -> Self {
        Self { sweeps_in_test_runtime: false, ..Self::simulated(0) }
    }

    #[inline]
    pub fn is_test(&self) -> bool {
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
        Duration::from_nanos(self.random_nanos_up_to(nanos(most)))
    }

    #[inline]
    pub fn random_nanos_up_to(&self, most: u64) -> u64 {
        thread_local! {
            /// Every store needs jitter, so threads don't share a generator. It is not `fastrand`'s
            /// global one, which the program may have seeded.
            static OWN: RefCell<fastrand::Rng> =
                RefCell::new(fastrand::Rng::with_seed(unique_seed()));
        }
        match self.is_test() {
            true => self.random.lock().u64(..=most),
            false => OWN.with_borrow_mut(|random| random.u64(..=most)),
        }
    }

    /// Starts a task of the engine's own. It never runs a cached function's body.
    pub fn spawn_upkeep(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Option<AbortHandle> {
        let runtime = self.test_runtime.as_ref().or_else(|| UPKEEP.as_ref())?;
        Some(runtime.spawn(task).abort_handle())
    }

    /// Starts a task that drops expired values. It keeps time with the next two methods.
    pub fn spawn_sweeper(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Option<AbortHandle> {
        let test_runtime = self.test_runtime.as_ref().filter(|_| self.sweeps_in_test_runtime);
        Some(test_runtime.or_else(|| SWEEPER.as_ref())?.spawn(task).abort_handle())
    }

    pub fn sweeper_now(&self) -> Time {
        let _on_the_tests_clock = self.test_runtime.as_ref().map(Handle::enter);
        self.now()
    }

    /// Waits for `signal`, until `deadline` at the latest.
    pub async fn sweeper_wait(&self, deadline: Time, signal: impl Future) {
        if self.is_test() && !self.sweeps_in_test_runtime {
            let _ = tokio::time::timeout(TEST_CLOCK_POLL, signal).await;
        } else {
            self.clock.before(deadline, signal).await;
        }
    }
}
