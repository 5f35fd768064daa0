use std::time::Duration;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::account::Account;
use crate::keeper::Keeper;
use crate::{free_port, wait_for};

pub struct Server {
    pub port: u16,
    keeper: Keeper,
}

impl Server {
    pub fn start() -> Self {
        Self::with_config("", &[])
    }

    pub fn with_config(config: &str, arguments: &[&str]) -> Self {
        let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
        // Another test may take the port between its choice and its use.
        for _ in 0..10 {
            // A Cluster's node also takes the port that is 10,000 higher.
            let port = std::iter::repeat_with(free_port).find(|port| *port <= 55_535).unwrap();
            let folder = TempDir::new().unwrap();
            let path = folder.path().join("redis.conf");
            let dir = folder.path().display();
            std::fs::write(&path, format!("port {port}\nbind 127.0.0.1\ndir {dir}\n{config}\n"))
                .unwrap();
            let path = path.display().to_string();
            let words = [&[program.as_str(), &path], arguments, &["--save", ""]].concat();
            let server = Self { port, keeper: Keeper::new(folder, Account::Own, &words, "") };
            if server.launch() {
                return server;
            }
        }
        panic!("Redis did not start; install it, or set REDIS_SERVER to its path");
    }

    fn launch(&self) -> bool {
        self.keeper.start();
        let has = |words: &[&str]| {
            let log = self.keeper.log();
            words.iter().any(|word| log.contains(word))
        };
        let ready = || has(&["Ready to accept", "+monitor"]);
        let failed = || has(&["not found", "already in use", "FATAL", "Failed"]);
        wait_for("Redis to start", || ready() || failed());
        ready()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn try_run<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let client = redis::Client::open(self.url())?;
        let mut connection = client.get_connection_with_timeout(Duration::from_secs(10))?;
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection)
    }

    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_run(words).unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }

    /// Runs a command whose words have no spaces in them.
    pub fn run(&self, line: &str) {
        self.query::<()>(&line.split(' ').collect::<Vec<_>>());
    }

    pub fn get(&self, key: &str) -> Option<String> {
        let bytes: Option<Vec<u8>> = self.query(&["GET", key]);
        bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn set(&self, key: &str, bytes: &[u8]) {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd("SET").arg(key).arg(bytes).exec(&mut connection).unwrap();
    }

    /// The keys apart from the processes' marks, and from those of [`Server::fill`].
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", "*"]);
        keys.retain(|key| !key.contains(":#mark:") && !key.starts_with("filler:"));
        keys.sort();
        keys
    }

    /// The keys apart from the caches' generations, which outlast their entries.
    pub fn entry_keys(&self) -> Vec<String> {
        self.keys().into_iter().filter(|key| !key.contains(":#generation:")).collect()
    }

    pub fn info(&self, section: &str) -> String {
        self.try_run(&["INFO", section]).unwrap_or_default()
    }

    /// A number from `INFO`, as in `field:7` or `field:calls=7,…`, or 0 if there is none.
    pub fn count(&self, field: &str) -> u64 {
        let info = self.info("everything");
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        let value =
            value.map(|value| value.trim_start_matches("calls=").split(',').next().unwrap());
        value.map_or(0, |value| value.trim().parse().unwrap())
    }

    pub fn kill(&mut self) {
        self.keeper.kill();
    }

    /// Starts it again on the same port, with only the data that `SAVE` has kept.
    pub fn restart(&mut self) {
        wait_for("Redis to get its port back", || self.launch());
    }

    /// Adds keys of no cache, so that one page of `SCAN` can't show all.
    pub fn fill(&self, tag: &str, count: u32) {
        let script = "for n = 1, ARGV[1] do redis.call('SET', KEYS[1] .. n, '') end";
        self.query::<()>(&["EVAL", script, "1", &format!("filler:{tag}"), &count.to_string()]);
    }

    pub fn freeze(&self) {
        self.keeper.freeze();
    }

    pub fn thaw(&self) {
        self.keeper.thaw();
    }
}
