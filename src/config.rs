//! Set-up: the choice of backend, from the features, the environment or code.

use std::fmt;
use std::hash::Hash;
#[cfg(feature = "redis")]
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cache_core::backend::Backend;
use cache_core::variables::{self, invalid};
use cache_core::{InitError, LocalKey, Mode, Serialize, Settings, TaskLocals};
#[cfg(feature = "redis")]
use cache_redis::Credentials;

/// How this process caches. Give it to [`init`](crate::init).
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    mode: Option<Mode>,
    redis_url: Option<String>,
    has_namespace: bool,
    #[cfg(feature = "redis")]
    redis: cache_redis::Options,
    settings: Settings,
}

impl Config {
    /// The defaults, with nothing read from the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// The defaults, with what the environment sets: `REDIS_URL`, `SEAWALL_NAMESPACE`,
    /// `SEAWALL_BACKEND` (`memory`, `redis`, `tiered` or `off`), `SEAWALL_TIMEOUT`, `SEAWALL_LEASE`,
    /// `SEAWALL_PASSWORD_FILE`, and the variables that the other methods name.
    ///
    /// Without the feature `redis`, a `REDIS_URL` is an error unless `SEAWALL_BACKEND` is set too.
    pub fn from_env() -> Result<Self, InitError> {
        let (settings, errors) = Settings::from_env();
        errors.into_iter().try_for_each(Err)?;
        let mut config = Self { settings, ..Self::new() };
        config.redis_url = variables::text("REDIS_URL")?;
        if let Some(namespace) = variables::text("SEAWALL_NAMESPACE")? {
            config = config.namespace(namespace);
        }
        let Settings { timeout, lease, .. } = &mut config.settings;
        *timeout = variables::duration("SEAWALL_TIMEOUT")?.unwrap_or(*timeout);
        *lease = variables::duration("SEAWALL_LEASE")?.unwrap_or(*lease);
        #[cfg(feature = "redis")]
        {
            config.redis = crate::redis_variables::redis_options()?;
        }
        let mode = variables::text("SEAWALL_BACKEND")?.map(|it| it.to_lowercase());
        config.mode = match mode.as_deref() {
            None => None,
            Some("memory") => Some(Mode::Memory),
            Some("redis") => Some(Mode::Redis),
            Some("tiered") => Some(Mode::Tiered),
            Some("off") => Some(Mode::Off),
            Some(_) => {
                return Err(invalid("SEAWALL_BACKEND", "it must be memory, redis, tiered or off"));
            }
        };
        config.check_feature()?;
        Ok(config)
    }

    /// Each replica would cache alone, and miss the others' invalidations.
    fn check_feature(&self) -> Result<(), InitError> {
        let has_chosen = self.mode.is_some() || self.settings.backend.is_some();
        if self.redis_url.is_some() && !cfg!(feature = "redis") && !has_chosen {
            let problem = "it is set, but seawall's feature `redis` is off, so this process would miss \
                           the others' invalidations; turn the feature on, or set \
                           SEAWALL_BACKEND=memory if Redis is not for Seawall";
            return Err(invalid("REDIS_URL", problem));
        }
        Ok(())
    }

    /// Where values live, in place of what the features choose.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = Some(mode);
        self
    }

    /// Where Redis is: `redis://`, `rediss://`, `redis+sentinel://`, `redis+cluster://` or `unix://`.
    /// It is ignored under [`Mode::Memory`].
    pub fn redis_url(mut self, url: impl Into<String>) -> Self {
        self.redis_url = Some(url.into());
        self
    }

    /// The first part of every key, which keeps services on one Redis apart. Redis needs one. The
    /// processes of one service must all have the same.
    pub fn namespace(mut self, namespace: impl AsRef<str>) -> Self {
        self.settings.namespace = namespace.as_ref().trim().to_owned();
        self.has_namespace = true;
        self
    }

    /// Registers a task-local that cached functions read, such as a tenant for row-level security.
    ///
    /// Each cache then keeps its entries apart for each value that it has, and for none, and loads in the
    /// background run with their caller's. An invalidation reaches a key under every value. A `put`
    /// stores under the current one, and invalidates under the others. Register several in the same order
    /// in every process.
    pub fn task_local<T>(mut self, key: &'static LocalKey<T>) -> Self
    where
        T: Clone + Serialize + Hash + Send + Sync,
    {
        self.settings.task_locals.add(key);
        self
    }

    pub(crate) fn task_locals(&self) -> TaskLocals {
        self.settings.task_locals.clone()
    }

    /// Puts your own backend in Redis's place.
    pub fn backend(mut self, backend: impl Backend) -> Self {
        self.settings.backend = Some(Arc::new(backend));
        self
    }

    /// How long the backend may be silent before a call goes on without it. The default is 250 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long the lease of a process that has died holds others back. The default is 3 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// The most memory that the local tiers of all caches take together. It is `SEAWALL_MAX_BYTES`, as in
    /// `256MiB`. The default is a quarter of the container's limit, or of the machine's memory.
    ///
    /// A cache's own `capacity` or `max_bytes` holds within it. Room is taken from the cache that has had
    /// the fewest recent hits for each of its bytes.
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.settings.max_bytes = Some(bytes);
        self
    }

    /// Runs the body again for this share of hits, from 0 to 1, and reports and invalidates an entry that
    /// is wrong. It is `SEAWALL_AUDIT`, as in `0.1%`. The default is 0, since bodies may cost money.
    pub fn audit(mut self, share: f64) -> Self {
        self.settings.audit_share = share;
        self
    }

    /// The share that [`audit`](Self::audit) or its variable has set.
    pub fn audit_share(&self) -> f64 {
        self.settings.audit_share
    }

    /// How long the audit waits for the invalidation of an entry that differs. Make it longer than any
    /// process's `again_after`. It is `SEAWALL_AUDIT_GRACE`. The default is 3 s.
    pub fn audit_grace(mut self, grace: Duration) -> Self {
        self.settings.audit_grace = grace;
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
        self.check_feature()?;
        let has_backend = cfg!(feature = "redis") || self.settings.backend.is_some();
        let has_local_tier = cfg!(any(feature = "memory", feature = "moka"));
        let mode = self.mode.unwrap_or(match (has_backend, has_local_tier) {
            (true, true) => Mode::Tiered,
            (true, false) => Mode::Redis,
            (false, _) => Mode::Memory,
        });
        self.settings.mode = mode;
        // A process that caches nothing may still write what others cache.
        let wants_redis =
            mode != Mode::Off || (cfg!(feature = "redis") && self.redis_url.is_some());
        if mode == Mode::Memory {
            self.settings.backend = None;
        } else if self.settings.backend.is_none() && wants_redis {
            self.settings.backend = Some(self.redis()?);
        }
        Ok(self.settings)
    }

    #[cfg(feature = "redis")]
    fn redis(&self) -> Result<Arc<dyn Backend>, InitError> {
        let missing = "it is not set; set it, as in redis://127.0.0.1:6379, \
                       or set SEAWALL_BACKEND=memory to run without Redis";
        let url = self.redis_url.as_ref().ok_or_else(|| invalid("REDIS_URL", missing))?;
        if !self.has_namespace {
            let problem = "it is not set, and two services on one Redis would read each other's entries; \
                           set it to your service's name, or call `Config::namespace`. `cache` keeps \
                           the existing entries of a service that had none";
            return Err(invalid("SEAWALL_NAMESPACE", problem));
        }
        let Settings { namespace, timeout, .. } = &self.settings;
        let mut options = self.redis.clone();
        options.max_value_bytes = self.settings.max_value_bytes;
        match cache_redis::RedisBackend::with_options(url, namespace, *timeout, &options) {
            Ok(backend) => Ok(Arc::new(backend)),
            Err(cache_redis::SetupError::Setting { setting, problem }) => {
                Err(invalid(setting, problem))
            }
            Err(error) => Err(invalid("REDIS_URL", error)),
        }
    }

    #[cfg(not(feature = "redis"))]
    fn redis(&self) -> Result<Arc<dyn Backend>, InitError> {
        Err(invalid("SEAWALL_BACKEND", "`redis` and `tiered` need seawall's feature `redis`"))
    }
}

/// How to reach a Redis that a URL alone doesn't open. The methods for TLS need a `rediss://` URL.
/// Each PEM is the path of a file, which is read again for each new connection, or the text itself.
#[cfg(feature = "redis")]
impl Config {
    /// Trusts the authorities in this PEM, in place of the system's. It is `SEAWALL_TLS_CA`.
    pub fn tls_ca(mut self, pem: impl AsRef<Path>) -> Self {
        self.redis.tls_ca = Some(text_of(pem));
        self
    }

    /// Shows the server this certificate. They are `SEAWALL_TLS_CERT` and `SEAWALL_TLS_KEY`.
    pub fn tls_client_certificate(
        mut self,
        pem: impl AsRef<Path>,
        key_pem: impl AsRef<Path>,
    ) -> Self {
        (self.redis.tls_certificate, self.redis.tls_key) =
            (Some(text_of(pem)), Some(text_of(key_pem)));
        self
    }

    /// The name that every server's certificate must have, in place of the address at which it is
    /// reached. It is `SEAWALL_TLS_SERVER_NAME`.
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.redis.tls_server_name = Some(name.into());
        self
    }

    /// Takes any certificate, so that whoever can intercept the traffic can read it and the password.
    /// It is `SEAWALL_TLS_INSECURE`.
    pub fn tls_insecure(mut self, takes_any: bool) -> Self {
        self.redis.tls_insecure = takes_any;
        self
    }

    /// Gets the login from `callback`, in place of the URL: for a token that expires, or a password
    /// that rotates. Open connections are logged in again when it changes.
    ///
    /// It is called when half of [`Credentials::valid_for`] has passed, or without that for each new
    /// connection and once a minute, and whenever Redis refuses its last answer. It runs on a thread
    /// and a tokio runtime of Seawall's, for 10 s at most. The text of its error is logged.
    pub fn credentials<F, E>(mut self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.redis.credentials = Some(cache_redis::CredentialsSource::new(callback));
        self
    }
}

#[cfg(feature = "redis")]
fn text_of(pem: impl AsRef<Path>) -> String {
    pem.as_ref().to_string_lossy().into_owned()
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
            .field("max_bytes", &self.settings.max_bytes)
            .field("audit", &self.settings.audit_share)
            .finish_non_exhaustive()
    }
}

#[cfg(all(test, not(feature = "redis")))]
mod tests {
    use std::process::Command;

    use super::*;

    /// It runs itself again, since a test can't change its own environment.
    #[test]
    fn a_redis_url_without_the_feature_is_an_error_unless_a_backend_is_chosen() {
        if let Ok(expected) = std::env::var("EXPECTED") {
            return assert!(format!("{:?}", Config::from_env()).contains(&expected));
        }
        for (backend, expected) in
            [("", "feature `redis` is off"), ("memory", "Ok("), ("off", "Ok(")]
        {
            let variables = [
                ("REDIS_URL", "redis://127.0.0.1"),
                ("SEAWALL_BACKEND", backend),
                ("EXPECTED", expected),
            ];
            let mut test = Command::new(std::env::current_exe().unwrap());
            let output = test.arg("a_redis_url_without").envs(variables).output().unwrap().stdout;
            assert!(String::from_utf8(output).unwrap().contains("1 passed"), "{backend}");
        }
        assert!(Config::new().redis_url("redis://127.0.0.1").into_settings().is_err());
    }
}
