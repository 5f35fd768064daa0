//! One case's Redis, its size and its report.

use std::time::{Duration, Instant};

use seawall::testing::Isolation;
use seawall::{BreakerState, Config, Mode, Stats};
use test_servers::{Proxy, Server};

use crate::support::{Logs, on_redis, secs, start};

/// How many times its full size a case has, if `scripts/floods` runs it.
pub fn scale() -> Option<u64> {
    Some(std::env::var("FLOOD_SCALE").ok()?.parse().unwrap())
}

pub fn size(small: u64, full: u64) -> u64 {
    scale().map_or(small, |scale| scale * full)
}

/// Longer than the default in a small case, so that a loaded machine is no sick Redis.
pub fn timeout() -> Duration {
    if scale().is_some() { Duration::from_millis(250) } else { secs(1) }
}

pub struct Flood {
    pub server: Server,
    pub proxy: Proxy,
    logs: Option<Logs>,
    began: Instant,
    _isolation: Option<Isolation>,
}

impl Flood {
    /// With Redis alone, so that every call meets it.
    pub async fn start() -> Self {
        Self::start_with(|config| config).await
    }

    pub async fn start_with(change: impl FnOnce(Config) -> Config) -> Self {
        let server = Server::start();
        let proxy = Proxy::to(server.port);
        let config = change(on_redis(proxy.url()).mode(Mode::Redis).timeout(timeout()));
        // At full size it has a process to itself, and runs as a program does.
        let (logs, isolation) = match scale() {
            Some(_) => (
                Some(Logs::capture_everywhere()),
                seawall::init(config).await.map(|()| None).unwrap(),
            ),
            None => (None, Some(start(config).await.isolate())),
        };
        Self { server, proxy, logs, began: Instant::now(), _isolation: isolation }
    }

    /// Ends the setting up.
    pub fn begin(&mut self) {
        self.began = Instant::now();
    }

    /// So many since the beginning, as a number a second.
    pub fn rate_of(&self, count: u64) -> f64 {
        count as f64 / self.began.elapsed().as_secs_f64()
    }

    /// Fails unless there were exactly the `needed` loads in `caches`, and no trouble.
    pub fn finish(&self, needed: u64, caches: &[Stats], remark: &str) {
        let loads: u64 = caches.iter().map(|stats| stats.loads).sum();
        if let Some(logs) = &self.logs {
            report(loads.saturating_sub(needed), logs, self.began, remark);
        }
        assert_eq!(loads, needed);
        for stats in caches {
            let troubles = [stats.backend_errors, stats.forced_clears, stats.fenced_stores];
            assert_eq!((troubles, stats.backend_breaker), ([0; 3], BreakerState::Closed));
        }
    }
}

/// Prints the rest of the case's row.
pub fn report(needless_loads: u64, logs: &Logs, began: Instant, remark: &str) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("0");
    let peak: u64 = peak.split_whitespace().next().unwrap().parse().unwrap();
    let (trips, seconds) = (logs.count("backend is down"), began.elapsed().as_secs_f64());
    println!("| {needless_loads} | {trips} | {} | {seconds:.1} | {remark} |", peak >> 10);
    assert_eq!(trips, 0, "{}", logs.text());
}
