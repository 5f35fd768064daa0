//! Helpers for tests. The feature changes no behaviour until one of them is called.

mod conformance;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::runtime::Handle;

pub use self::conformance::conformance;
use crate::engine::Engine;
use crate::environment::Environment;
use crate::error::InitError;
use crate::process::{self, isolation};
use crate::settings::Settings;

/// Gives the current tokio runtime its own empty caches, in memory and on tokio's clock, until the
/// guard is dropped. Tests that run in parallel then share nothing, and `tokio::time::advance`
/// expires entries. Jitter is seeded, so a test repeats exactly.
///
/// # Panics
///
/// Outside a tokio runtime. And once the guard is dropped, the runtime's next use of a cache panics,
/// since it would share that cache with other tests.
pub fn isolate() -> Isolation {
    let env = Environment::isolated();
    isolation::MUST_BE_ISOLATED.write().insert(Handle::current().id());
    Process::new(process::Process::new(Settings::default(), env)).isolate()
}

/// Keeps a runtime's caches apart. See [`isolate`].
#[must_use = "the isolation ends when this is dropped"]
pub struct Isolation(Process);

impl Isolation {
    /// Checks every hit against a new run of its function, so that a test finds the invalidations that
    /// were forgotten. A difference gets a second for an invalidation to come, on the test's clock too.
    ///
    /// # Panics
    ///
    /// A call whose hit is wrong panics with the function, the key and what differs. If its body can't
    /// be run twice in one call, as with an argument that is not `Clone`, the key's next hit panics, or
    /// else the drop of this guard.
    pub fn audited(self) -> Self {
        self.0.0.audit_strictly();
        self
    }
}

impl Drop for Isolation {
    fn drop(&mut self) {
        isolation::OF_RUNTIME.write().retain(|(_, process)| process.id != self.0.0.id);
        let process = &self.0.0;
        if process.is_audited_strictly() && !std::thread::panicking() {
            let engines: Vec<_> = process.isolated_engines.lock().values().cloned().collect();
            let mut engines = engines.iter().filter_map(|engine| engine.downcast_ref::<Engine>());
            if let Some(message) = engines.find_map(|engine| engine.auditor.unconfirmed()) {
                panic!("{message}");
            }
        }
    }
}

/// Stands for one process of a fleet, in Seawall's own tests. Dropping it is a crash.
#[doc(hidden)]
pub struct Process(Arc<process::Process>);

#[allow(missing_docs)]
impl Process {
    fn new(process: Arc<process::Process>) -> Self {
        isolation::IN_USE.store(true, Ordering::SeqCst);
        Self(process)
    }

    pub async fn start(settings: Settings, seed: u64) -> Result<Self, InitError> {
        let env = Environment::simulated(seed);
        process::Process::start(settings, env).await.map(Self::new)
    }

    /// Makes the cached calls inside `future` this process's.
    pub fn run<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        isolation::OF_TASK.scope(Arc::clone(&self.0), future)
    }

    pub fn enter<R>(&self, action: impl FnOnce() -> R) -> R {
        isolation::OF_TASK.sync_scope(Arc::clone(&self.0), action)
    }

    /// Makes every cached call on the current runtime this process's.
    pub fn isolate(self) -> Isolation {
        let runtime = Handle::current().id();
        isolation::OF_RUNTIME.write().push((runtime, Arc::clone(&self.0)));
        Isolation(self)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.stop();
    }
}
