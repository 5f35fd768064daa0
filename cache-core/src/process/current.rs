//! Which [`Process`] a call belongs to: the program's own, unless a test has put another in its place.

use std::pin::pin;
use std::sync::{Arc, OnceLock};

use futures_util::future::select;
use tokio::task::JoinHandle;

use super::state::Process;
use crate::environment::Environment;
use crate::error::{Error, InitError};
use crate::settings::Settings;

struct Global {
    process: Arc<Process>,
    /// What was used first, if that came before `init`.
    started_by: Option<String>,
}

static GLOBAL: OnceLock<Global> = OnceLock::new();
/// With the feature `redis`, it stands in until `init` has set [`GLOBAL`].
static BEFORE_INIT: OnceLock<Arc<Process>> = OnceLock::new();

/// Starts the program's own process.
pub(crate) async fn install(settings: Settings) -> Result<(), InitError> {
    let taken = |global: &Global| match global.started_by.clone() {
        Some(used) => InitError::TooLate { used },
        None => InitError::Repeated,
    };
    if let Some(global) = GLOBAL.get() {
        return Err(taken(global));
    }
    let process = Process::start(settings, Environment::real()).await?;
    let global = GLOBAL.get_or_init(|| Global { process: Arc::clone(&process), started_by: None });
    if global.process.id != process.id {
        return Err(taken(global));
    }
    // Made even now, for a caller that has just found no `GLOBAL`.
    if cfg!(feature = "redis") {
        let early = BEFORE_INIT.get_or_init(Process::before_init);
        process.outbox.take_over_from(&early.outbox, process.settings.namespace.clone()).await;
    }
    Ok(())
}

/// Shuts the caller's process down.
pub(crate) async fn shutdown() -> Result<(), Error> {
    if let Some(process) = Process::isolated() {
        return process.shutdown().await;
    }
    // Its repeats go to the program's own, so it comes first.
    for process in BEFORE_INIT.get().into_iter().chain(GLOBAL.get().map(|it| &it.process)) {
        process.shutdown().await?;
    }
    Ok(())
}

impl Process {
    /// The caller's process. Without `init`, `user` starts one in memory, or with the feature `redis`
    /// one that stands in until `init`.
    pub fn current(user: &str) -> Arc<Self> {
        Self::isolated().unwrap_or_else(|| Self::global(user))
    }

    pub fn global(user: &str) -> Arc<Self> {
        #[cfg(feature = "testing")]
        isolation::forbid_sharing(user);
        if cfg!(feature = "redis") && GLOBAL.get().is_none() {
            return Arc::clone(BEFORE_INIT.get_or_init(Self::before_init));
        }
        let global = GLOBAL.get_or_init(|| Global {
            process: Self::new(settings_without_init(), Environment::real()),
            started_by: Some(user.to_owned()),
        });
        Arc::clone(&global.process)
    }

    pub fn current_if_started() -> Option<Arc<Self>> {
        let own = || GLOBAL.get().map(|global| &global.process).or(BEFORE_INIT.get()).cloned();
        Self::isolated().or_else(own)
    }

    pub fn isolated() -> Option<Arc<Self>> {
        #[cfg(feature = "testing")]
        if is_isolating() {
            return isolation::find();
        }
        None
    }

    /// Starts a task on the caller's runtime, where the cached calls inside it find this process.
    pub fn spawn_here<T: Send + 'static>(
        self: &Arc<Self>,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Option<JoinHandle<T>> {
        let runtime = tokio::runtime::Handle::try_current().ok()?;
        #[cfg(feature = "testing")]
        if self.env.is_test() {
            let task = runtime.spawn(isolation::OF_TASK.scope(Arc::clone(self), task));
            let mut tasks = self.tasks.lock();
            if tasks.len() == tasks.capacity() {
                tasks.retain(|task| !task.is_finished());
            }
            tasks.push(task.abort_handle());
            return Some(task);
        }
        Some(runtime.spawn(task))
    }

    /// As [`Process::spawn_here`], for work that no caller waits for. `shutdown` cancels it.
    pub fn spawn_until_shutdown(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let process = Arc::clone(self);
        self.spawn_here(async move {
            let shutdown = process.on_shutdown.notified();
            if !process.has_shut_down() {
                select(pin!(shutdown), pin!(task)).await;
            }
        });
    }
}

/// No call can fail, so a variable that is malformed is logged.
fn settings_without_init() -> Settings {
    let (settings, errors) = Settings::from_env();
    errors.iter().for_each(|error| tracing::error!(%error, "a variable is ignored"));
    settings
}

/// Runs `poll` in a test's process, if its caller was in one.
pub(crate) fn inside<R>(process: Option<&Arc<Process>>, poll: impl FnOnce() -> R) -> R {
    match process {
        #[cfg(feature = "testing")]
        Some(process) => isolation::OF_TASK.sync_scope(Arc::clone(process), poll),
        _ => poll(),
    }
}

/// Whether any test in this program has made a process of its own.
#[inline]
pub(crate) fn is_isolating() -> bool {
    #[cfg(feature = "testing")]
    return isolation::IN_USE.load(std::sync::atomic::Ordering::Relaxed);
    #[cfg(not(feature = "testing"))]
    false
}

#[cfg(feature = "testing")]
pub(crate) mod isolation {
    use std::collections::HashSet;
    use std::sync::atomic::AtomicBool;
    use std::sync::{Arc, LazyLock};

    use parking_lot::RwLock;
    use tokio::runtime::{Handle, Id};

    use crate::process::state::Process;

    pub static IN_USE: AtomicBool = AtomicBool::new(false);
    pub static OF_RUNTIME: RwLock<Vec<(Id, Arc<Process>)>> = RwLock::new(Vec::new());
    /// The runtimes that have called `isolate`, whether or not its guard still lives.
    pub static MUST_BE_ISOLATED: LazyLock<RwLock<HashSet<Id>>> = LazyLock::new(RwLock::default);

    tokio::task_local! {
        pub static OF_TASK: Arc<Process>;
    }

    /// For a caller that has found no process of its own.
    pub fn forbid_sharing(user: &str) {
        let was_isolated = |runtime: Handle| MUST_BE_ISOLATED.read().contains(&runtime.id());
        assert!(
            std::thread::panicking() || !Handle::try_current().is_ok_and(was_isolated),
            "`{user}` was used after the guard of `seawall::testing::isolate` was dropped, and would \
             share its entries with other tests; keep the guard, as in `let _guard = isolate();`, and \
             have a fixture return it"
        );
    }

    pub fn find() -> Option<Arc<Process>> {
        OF_TASK.try_with(Arc::clone).ok().or_else(|| {
            let runtime = Handle::try_current().ok()?.id();
            let processes = OF_RUNTIME.read();
            let (_, process) = processes.iter().rfind(|(id, _)| *id == runtime)?;
            Some(Arc::clone(process))
        })
    }
}
