//! What `init` decides for the whole process.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Backend, LONGEST_LEASE};
use crate::error::InitError;
use crate::task_locals::TaskLocals;
use cache_policy::is_valid_name;

/// Where cached values live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// In this process.
    Memory,
    /// In Redis, or in your own backend, with no local copies.
    Redis,
    /// In both.
    Tiered,
    /// Nowhere: every call runs its function. Invalidations still reach a backend, if one is given.
    Off,
}

#[derive(Clone)]
#[allow(missing_docs)]
pub struct Settings {
    pub mode: Mode,
    pub backend: Option<Arc<dyn Backend>>,
    pub namespace: String,
    pub timeout: Duration,
    pub lease: Duration,
    pub max_key_bytes: usize,
    pub max_value_bytes: usize,
    pub task_locals: TaskLocals,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Memory,
            backend: None,
            namespace: "cache".to_owned(),
            timeout: Duration::from_millis(250),
            lease: Duration::from_secs(3),
            max_key_bytes: 1 << 10,
            max_value_bytes: 16 << 20,
            task_locals: TaskLocals::default(),
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), InitError> {
        let hour = Duration::from_secs(60 * 60);
        let (setting, problem) = if !is_valid_name(&self.namespace) {
            let rule = "it must not be empty or hold `:`, `#`, braces or spaces";
            let problem = format!("{:?} can't be a namespace: {rule}", self.namespace);
            ("SEAWALL_NAMESPACE", problem)
        } else if !(Duration::from_millis(1)..=hour).contains(&self.timeout) {
            ("Config::timeout", "it must be from 1 ms to an hour".into())
        } else if !(Duration::from_millis(100)..=LONGEST_LEASE).contains(&self.lease) {
            ("Config::lease", "it must be from 100 ms to an hour".into())
        } else if self.max_key_bytes < 20 {
            let problem = "it must be at least 20, the length of a `u64`";
            ("Config::max_key_bytes", problem.into())
        } else {
            return Ok(());
        };
        Err(InitError::Setting { setting, problem })
    }
}
