//! What `init` decides for the whole process.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Backend, LONGEST_LEASE};
use crate::error::InitError;
use crate::task_locals::TaskLocals;
use crate::variables;
use cache_policy::{is_valid_name, parse_share, parse_size};

const LEAST_MAX_BYTES: u64 = 64 << 10;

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
    pub max_bytes: Option<u64>,
    pub audit_share: f64,
    pub audit_grace: Duration,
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
            max_bytes: None,
            audit_share: 0.0,
            audit_grace: Duration::from_secs(3),
        }
    }
}

impl Settings {
    /// The defaults, with the variables that apply to a program with no backend too. One that is
    /// malformed keeps its default, and gives an error.
    pub fn from_env() -> (Self, Vec<InitError>) {
        type Reader = fn(&mut Settings) -> Result<(), InitError>;
        let readers: [Reader; 3] = [
            |it| {
                it.max_bytes = variables::parsed("SEAWALL_MAX_BYTES", parse_bytes)?;
                Ok(())
            },
            |it| {
                it.audit_share = variables::parsed("SEAWALL_AUDIT", parse_share)?.unwrap_or(0.0);
                Ok(())
            },
            |it| {
                it.audit_grace =
                    variables::duration("SEAWALL_AUDIT_GRACE")?.unwrap_or(it.audit_grace);
                Ok(())
            },
        ];
        let (mut settings, mut errors) = (Self::default(), Vec::new());
        for read in readers {
            let mut changed = settings.clone();
            match read(&mut changed).and_then(|()| changed.validate()) {
                Ok(()) => settings = changed,
                Err(error) => errors.push(error),
            }
        }
        (settings, errors)
    }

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
        } else if self.max_bytes.is_some_and(|bytes| bytes < LEAST_MAX_BYTES) {
            let problem = "it must be at least 64 KiB; to cache nothing, set SEAWALL_BACKEND=off";
            ("SEAWALL_MAX_BYTES", problem.into())
        } else if !(0.0..=1.0).contains(&self.audit_share) {
            ("Config::audit", "it must be from 0 to 1, as in 0.001 for 0.1%".into())
        } else if self.audit_grace.is_zero() || self.audit_grace > hour {
            ("SEAWALL_AUDIT_GRACE", "it must be more than zero, and an hour at most".into())
        } else {
            return Ok(());
        };
        Err(InitError::Setting { setting, problem })
    }
}

/// A number with no unit is taken for bytes, as Kubernetes gives a limit, unless it is too small for that.
fn parse_bytes(text: &str) -> Result<u64, String> {
    match text.trim().parse::<u64>() {
        Ok(bytes @ LEAST_MAX_BYTES..) => Ok(bytes),
        Ok(number) => Err(format!("this size has no unit; write one as in \"{number}MiB\"")),
        Err(_) => parse_size(text),
    }
}
