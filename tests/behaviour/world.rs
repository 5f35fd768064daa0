//! Sets up one backend for one test.

use std::sync::LazyLock;

use futures_util::future::LocalBoxFuture;
use seawall::testing::Isolation;
use seawall::{Config, Mode};
use test_servers::{Cluster, Host, Sentinels, Server};
use tokio::runtime::Builder;
use tokio::sync::watch;

use crate::support::{Db, MapBackend, Process, ms, secs, start, with_late_notices};

/// The test's runtime is one process. `peer` starts others on the same backend.
pub struct World {
    config: Config,
    pub has_copies: bool,
    pub is_shared: bool,
    pub is_paused: bool,
    _isolation: Isolation,
}

impl World {
    pub async fn new(backend: &str, is_paused: bool) -> Self {
        // A loaded test machine must not look like a sick Redis.
        let config = Config::new().timeout(secs(10)).lease(ms(1500));
        let config = match backend {
            "memory" => config.mode(Mode::Memory),
            "custom" => config.backend(MapBackend::default()),
            "redis" => on_redis(config, backend).mode(Mode::Redis),
            _ => on_redis(config, backend),
        };
        Self {
            has_copies: backend != "redis",
            is_shared: backend != "memory",
            is_paused,
            _isolation: start(config.clone()).await.isolate(),
            config,
        }
    }

    pub async fn peer(&self) -> Process {
        start(self.config.clone()).await
    }

    pub fn config(&self) -> Config {
        self.config.clone()
    }

    pub async fn peer_with(&self, change: impl FnOnce(Config) -> Config) -> Process {
        start(change(self.config())).await
    }

    /// What it gets is what the backend serves.
    pub async fn peer_without_copies(&self) -> Process {
        start(self.config.clone().mode(Mode::Redis)).await
    }

    /// Sending true holds its notices back.
    pub async fn peer_with_late_notices(&self) -> (Process, watch::Sender<bool>) {
        let (config, hold) = with_late_notices(self.config.clone(), ms(0));
        (start(config).await, hold)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if let Some(host) = LazyLock::get(&HOST).filter(|_| !std::thread::panicking()) {
            assert_eq!(host.violations(), [""; 0]);
        }
    }
}

static SERVER: LazyLock<Server> = LazyLock::new(Server::start);
static HOST: LazyLock<Host> = LazyLock::new(|| Host::before(SERVER.port));

fn on_redis(config: Config, topology: &str) -> Config {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);
    static SENTINELS: LazyLock<Sentinels> = LazyLock::new(Sentinels::start);
    let url = match topology {
        "cluster" => CLUSTER.url(),
        "sentinel" => SENTINELS.url(),
        "hosted" => HOST.url(),
        _ => SERVER.url(),
    };
    #[cfg(feature = "redis")]
    let config = match topology {
        "hosted" => config.credentials(async || {
            let token = seawall::Credentials::password(HOST.issue_token(secs(10)));
            // Renewed each second, and long before a loaded machine would let it expire.
            Ok::<_, std::convert::Infallible>(token.valid_for(secs(2)))
        }),
        _ => config,
    };
    config.redis_url(url).namespace(format!("test{:x}", fastrand::u64(..)))
}

pub type Scenario = for<'a> fn(&'a World, &'a Db) -> LocalBoxFuture<'a, ()>;

/// Not generic, so that it is compiled once and not for each test.
pub fn run(scenario: Scenario, backend: &str, is_paused: bool) {
    let runtime = Builder::new_current_thread().enable_all().start_paused(is_paused).build();
    runtime.unwrap().block_on(async {
        let (world, db) = (World::new(backend, is_paused).await, Db::new());
        // Under a paused clock, a deadlock reaches this at once.
        let limit = secs(if is_paused { 1_000_000 } else { 60 });
        tokio::time::timeout(limit, scenario(&world, &db)).await.expect("the test is stuck");
    });
}

macro_rules! variant {
    ($test:ident, $backend:ident, paused: $paused:tt $(, $feature:literal)?) => {
        $(#[cfg(feature = $feature)])?
        #[test]
        fn $backend() {
            crate::world::run(SCENARIO, stringify!($backend), $paused);
        }
    };
}

/// Makes each function a test on every backend, or on every `shared` one.
macro_rules! suite {
    ($kind:ident: $($test:ident,)*) => {$(
        mod $test {
            const SCENARIO: crate::world::Scenario = |world, db| Box::pin(super::$test(world, db));
            suite!(@$kind $test);
            variant!($test, custom, paused: true);
            variant!($test, redis, paused: false, "redis");
            variant!($test, tiered, paused: false, "redis");
            variant!($test, hosted, paused: false, "redis");
            variant!($test, cluster, paused: false, "redis");
            variant!($test, sentinel, paused: false, "redis");
        }
    )*};
    (@everywhere $test:ident) => { variant!($test, memory, paused: true); };
    (@shared $test:ident) => {};
}
