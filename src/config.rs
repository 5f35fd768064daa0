//! Set-up: the choice of backend, from the features, the environment or code.

use std::env::{self, VarError};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cache_core::backend::Backend;
use cache_core::{InitError, Mode, Settings};

/// How this process caches. Give it to [`init`](crate::init).
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    mode: Option<Mode>,
    redis_url: Option<String>,
    settings: Settings,
}

fn invalid(setting: &'static str, problem: impl fmt::Display) -> InitError {
    let problem = problem.to_string();
    InitError::Setting { setting, problem }
}

/// A variable that is blank counts as unset.
fn variable(name: &'static str) -> Result<Option<String>, InitError> {
    match env::var(name) {
        Ok(text) => {
            let text = text.trim().trim_matches(['"', '\'']);
            Ok((!text.is_empty()).then(|| text.to_owned()))
        }
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(invalid(name, "it is not UTF-8")),
    }
}

impl Config {
    /// The defaults, with nothing read from the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// The defaults, with `REDIS_URL`, `SEAWALL_NAMESPACE` and `SEAWALL_BACKEND` (`memory`, `redis`,
    /// `tiered` or `off`) where they are set.
    pub fn from_env() -> Result<Self, InitError> {
        let mut config = Self::new();
        config.redis_url = variable("REDIS_URL")?;
        if let Some(namespace) = variable("SEAWALL_NAMESPACE")? {
            config = config.namespace(namespace);
        }
        config.mode = match variable("SEAWALL_BACKEND")?.map(|it| it.to_lowercase()).as_deref() {
            None => None,
            Some("memory") => Some(Mode::Memory),
            Some("redis") => Some(Mode::Redis),
            Some("tiered") => Some(Mode::Tiered),
            Some("off") => Some(Mode::Off),
            Some(_) => {
                return Err(invalid("SEAWALL_BACKEND", "it must be memory, redis, tiered or off"));
            }
        };
        Ok(config)
    }

    /// Where values live, in place of what the features choose.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = Some(mode);
        self
    }

    /// Where Redis is: `redis://`, `rediss://`, `redis+sentinel://` or `redis+cluster://`. It is
    /// ignored where Redis is not wanted.
    pub fn redis_url(mut self, url: impl Into<String>) -> Self {
        self.redis_url = Some(url.into());
        self
    }

    /// The first part of every key. The default is `cache`.
    pub fn namespace(mut self, namespace: impl AsRef<str>) -> Self {
        self.settings.namespace = namespace.as_ref().trim().to_owned();
        self
    }

    /// Puts your own backend in Redis's place.
    pub fn backend(mut self, backend: impl Backend) -> Self {
        self.settings.backend = Some(Arc::new(backend));
        self
    }

    /// The deadline of each call to the backend. The default is 250 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long the lease of a process that has died holds others back. The default is 3 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// A call whose encoded key is longer bypasses the cache. The default is 1 KiB.
    pub fn max_key_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_key_bytes = bytes;
        self
    }

    /// A value that is larger before compression bypasses the backend. The default is 16 MiB.
    pub fn max_value_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_value_bytes = bytes;
        self
    }

    #[doc(hidden)]
    pub fn into_settings(mut self) -> Result<Settings, InitError> {
        let has_backend = cfg!(feature = "redis") || self.settings.backend.is_some();
        let has_local_tier = cfg!(any(feature = "memory", feature = "moka"));
        let mode = self.mode.unwrap_or(match (has_backend, has_local_tier) {
            (true, true) => Mode::Tiered,
            (true, false) => Mode::Redis,
            (false, _) => Mode::Memory,
        });
        self.settings.mode = mode;
        if !matches!(mode, Mode::Redis | Mode::Tiered) {
            self.settings.backend = None;
        } else if self.settings.backend.is_none() {
            self.settings.backend = Some(self.redis()?);
        }
        Ok(self.settings)
    }

    #[cfg(feature = "redis")]
    fn redis(&self) -> Result<Arc<dyn Backend>, InitError> {
        let missing = "it is not set; set it, as in redis://127.0.0.1:6379, \
                       or set SEAWALL_BACKEND=memory to run without Redis";
        let url = self.redis_url.as_ref().ok_or_else(|| invalid("REDIS_URL", missing))?;
        let Settings { namespace, timeout, .. } = &self.settings;
        match cache_redis::RedisBackend::new(url, namespace, *timeout) {
            Ok(backend) => Ok(Arc::new(backend)),
            Err(error) => Err(invalid("REDIS_URL", error)),
        }
    }

    #[cfg(not(feature = "redis"))]
    fn redis(&self) -> Result<Arc<dyn Backend>, InitError> {
        Err(invalid("SEAWALL_BACKEND", "`redis` and `tiered` need seawall's feature `redis`"))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Config")
            .field("mode", &self.mode)
            .field("redis_url", &self.redis_url.as_ref().map(|_| "(hidden)"))
            .field("namespace", &self.settings.namespace)
            .field("timeout", &self.settings.timeout)
            .field("lease", &self.settings.lease)
            .finish_non_exhaustive()
    }
}
