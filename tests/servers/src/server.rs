use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{free_port, wait_for};

/// Kills the server when its input closes, which the end of the test process also causes.
const KEEPER: &str = r#"dir=$1; shift
"$@" >"$dir/log" 2>&1 </dev/null & server=$!
echo $server
read reason
kill -9 $server 2>/dev/null; wait $server 2>/dev/null
[ "$reason" = keep ] || rm -rf "$dir""#;

pub struct Server {
    pub port: u16,
    arguments: Vec<String>,
    folder: TempDir,
    /// The keeper, and the server's process id.
    running: Option<(Child, String)>,
}

impl Server {
    pub fn start() -> Self {
        Self::with_config("", &[])
    }

    pub fn with_config(config: &str, arguments: &[&str]) -> Self {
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
            let arguments = [&[path.as_str()], arguments].concat();
            let arguments = arguments.into_iter().map(String::from).collect();
            let mut server = Self { port, arguments, folder, running: None };
            if server.launch() {
                return server;
            }
        }
        panic!("Redis did not start; install it, or set REDIS_SERVER to its path");
    }

    fn launch(&mut self) -> bool {
        let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
        let log = self.folder.path().join("log");
        let _ = std::fs::remove_file(&log);
        let mut keeper = Command::new("sh")
            .args(["-c", KEEPER, "keeper"])
            .arg(self.folder.path())
            .arg(program)
            .args(&self.arguments)
            .args(["--save", ""])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let pid = BufReader::new(keeper.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        self.running = Some((keeper, pid));
        let has = |words: &[&str]| {
            let log = std::fs::read_to_string(&log).unwrap_or_default();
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
        if let Some((mut keeper, _)) = self.running.take() {
            std::io::Write::write_all(&mut keeper.stdin.take().unwrap(), b"keep\n").unwrap();
            keeper.wait().unwrap();
        }
    }

    /// Starts it again on the same port, with only the data that `SAVE` has kept.
    pub fn restart(&mut self) {
        wait_for("Redis to get its port back", || {
            self.kill();
            self.launch()
        });
    }

    /// Adds keys of no cache, so that one page of `SCAN` can't show all.
    pub fn fill(&self, tag: &str, count: u32) {
        let script = "for n = 1, ARGV[1] do redis.call('SET', KEYS[1] .. n, '') end";
        self.query::<()>(&["EVAL", script, "1", &format!("filler:{tag}"), &count.to_string()]);
    }

    pub fn freeze(&self) {
        self.signal("STOP");
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    fn signal(&self, signal: &str) {
        let (_, pid) = self.running.as_ref().unwrap();
        let sent = Command::new("sh").args(["-c", &format!("kill -{signal} {pid}")]).status();
        assert!(sent.unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
