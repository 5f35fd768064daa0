//! Each failure, set off against the shop's database with and without its defence. The page's
//! buttons run three of them at a smaller size, and one of their own. None changes the database.

mod avalanche;
mod breakdown;
mod drill;
mod penetration;
mod probe;
#[cfg(feature = "redis")]
mod redis;
mod report;
mod silent_write;
mod simulated;

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

pub use self::drill::{Drill, Outcome, owns};
use self::penetration::ABSENT;
pub use self::probe::{Measures, Probe};
use self::report::{compare, heading, with_progress};
use self::simulated::on_simulated_clock;
use crate::db::Db;
use crate::error::{Error, Fatal, Result};

/// Keeps the lab's keys apart from a running shop's.
const NAMESPACE: &str = "shop-lab";

fn resident_megabytes() -> f64 {
    memory_stats::memory_stats().map_or(f64::NAN, |stats| stats.physical_mem as f64 / 1e6)
}

struct Lab {
    db: Db,
    /// What the long experiments' sizes are divided by.
    shrink: i64,
    /// The same for those that go through millions of keys.
    shrink_scans: i64,
    #[cfg(feature = "redis")]
    redis: redis::Redis,
}

pub async fn run(database: &Path, quick: bool) -> std::result::Result<(), Fatal> {
    let lab = Lab {
        #[cfg(feature = "redis")]
        redis: redis::Redis::from_env()?,
        db: Db::open(database).await?.0,
        shrink: if quick { 50 } else { 1 },
        shrink_scans: if quick { 250 } else { 1 },
    };
    // The callers, the proxy and the database share this machine, and must not look like an outage.
    let config = seawall::Config::new().namespace(NAMESPACE).timeout(Duration::from_secs(1));
    #[cfg(feature = "redis")]
    let config = config.redis_url(&lab.redis.url);
    seawall::init(config).await?;
    println!("The caches are {}.", if cfg!(feature = "redis") { "on Redis" } else { "in memory" });
    // First, while the process has no freed memory to hide its growth in.
    lab.large_filter().await?;
    lab.one_key().await?;
    lab.absent_keys().await?;
    lab.many_keys().await?;
    lab.simulated().await?;
    clear_caches().await?;
    // Waits for the scans that remove what was cleared.
    seawall::shutdown().await.map_err(Error::from)?;
    #[cfg(feature = "redis")]
    for cache in seawall::caches() {
        // A `clear` leaves these, and one beside a Bloom filter never expires.
        lab.redis
            .delete(&format!("{NAMESPACE}:#generation:{}", cache.name()))
            .ok_or(Fatal::LabUrl)?;
    }
    Ok(())
}

async fn clear_caches() -> Result<()> {
    report::until_redis_is_up().await;
    for cache in seawall::caches() {
        cache.clear().await?;
    }
    Ok(())
}

impl Lab {
    async fn one_key(&self) -> Result<()> {
        let (callers, calls) = (8_000 / self.shrink, 10_000 / self.shrink);
        let hot = format!("A hot key expires under {callers} callers (20 ms queries)");
        let absent = format!("One absent id, {calls} times from 100 callers (20 ms queries)");
        for (title, defence, id, callers, calls) in [
            (&hot, "single flight", 1, callers as usize, callers),
            (&absent, "null_ttl", ABSENT, 100, calls),
        ] {
            compare(&self.db, title, defence, async |probe, defended| {
                breakdown::one_key(probe, defended, id, callers, calls)
                    .await
                    .map(|()| String::new())
            })
            .await?;
        }
        Ok(())
    }

    async fn large_filter(&self) -> Result<()> {
        let (idle, probe) = (AtomicU64::new(0), Probe::new(&self.db, Default::default()));
        let ids = 5_000_000 / self.shrink;
        heading(&format!("A filter for 5,000,000 ids, rebuilt from a stream of {ids}"));
        let before = resident_megabytes();
        let seconds = with_progress(&idle, penetration::rebuild_large_filter(&probe, ids)).await?;
        println!("  {seconds:.1} s; the process grew by {:.1} MB", resident_megabytes() - before);
        #[cfg(feature = "redis")]
        {
            let key = format!("{NAMESPACE}:#bloom:{{{}}}", penetration::large().name());
            println!("  {:.1} MB in Redis", self.redis.length_of(&key).unwrap_or(0) as f64 / 1e6);
        }
        Ok(())
    }

    async fn absent_keys(&self) -> Result<()> {
        let (idle, probe) = (AtomicU64::new(0), Probe::new(&self.db, Default::default()));
        let keys = 10_000_000 / self.shrink_scans;
        heading(&format!("{keys} distinct keys, half of them absent, through the local tier"));
        let [early, late] = with_progress(&idle, penetration::flood(keys)).await;
        println!(
            "  the process has {early:.1} MB after a tenth of them, and {late:.1} MB after all"
        );

        let (ids, rows) = (1_000_000 / self.shrink_scans, 25_000 / self.shrink_scans);
        let title = format!("{ids} distinct absent ids from 64 callers");
        compare(&self.db, &title, "a Bloom filter", async |scanner, defended| {
            penetration::prepare_scan(&probe).await?;
            penetration::read_real_rows(&probe, rows).await?;
            penetration::scan(scanner, defended, ids).await;
            let (hidden, evicted) = penetration::read_real_rows(&probe, rows).await?;
            let passed = scanner.measures().queries as f64 * 100.0 / ids as f64;
            let remark = format!("{passed:.2}% pass; {hidden} rows hidden, {evicted} evicted");
            Ok(if defended { remark } else { String::new() })
        })
        .await
    }

    async fn many_keys(&self) -> Result<()> {
        let keys = 10_000 / self.shrink;
        let title = format!("Warming {keys} keys");
        compare(&self.db, &title, "warm at 500 a second", async |probe, defended| {
            let rate = avalanche::cold_start(probe, defended, keys, 500).await?;
            Ok(format!("{rate:.0} keys a second"))
        })
        .await?;

        let title = "100 keys, 10 of them missing";
        compare(&self.db, title, "cached_batch", async |probe, defended| {
            let ids = breakdown::prepare_batch(probe).await?;
            breakdown::batch(probe, defended, &ids).await;
            Ok(String::new())
        })
        .await?;

        #[cfg(feature = "redis")]
        return self.on_redis().await;
        #[cfg(not(feature = "redis"))]
        {
            heading("Redis dies under load\n  This one needs `--features redis` and REDIS_URL.");
            Ok(())
        }
    }

    #[cfg(feature = "redis")]
    async fn on_redis(&self) -> Result<()> {
        let (proxy, probe) = (&self.redis.proxy, Probe::new(&self.db, Default::default()));
        let ids = breakdown::prepare_batch(&probe).await?;
        // Late replies let a whole pipeline leave before its first answer comes.
        proxy.delay_replies(Duration::from_millis(100));
        let before = proxy.round_trips();
        breakdown::batch(&probe, true, &ids).await;
        println!("  the batch takes {} Redis round trips", proxy.round_trips() - before);
        proxy.delay_replies(Duration::ZERO);

        compare(
            &self.db,
            "Redis dies under 200 callers",
            "max_loads = 8",
            async |probe, defended| {
                avalanche::redis_dies(probe, defended, &self.redis, 1_000 + 15_000 / self.shrink)
                    .await
                    .map(|()| String::new())
            },
        )
        .await
    }

    async fn simulated(&self) -> Result<()> {
        let keys = 10_000 / self.shrink;
        let title =
            format!("{keys} keys expire together, each read once a second (simulated time)");
        compare(&self.db, &title, "the default jitter", async |probe, defended| {
            let probe = probe.clone();
            let run = move || async move { avalanche::mass_expiry(&probe, defended, keys).await };
            on_simulated_clock(run).await.map(|()| String::new())
        })
        .await?;

        let title = "The database fails from second 60 to 90 of 130 (simulated time)";
        compare(&self.db, title, "breaker and max_stale", async |probe, defended| {
            let probe = probe.clone();
            let run = move || async move { Ok(avalanche::database_fails(&probe, defended).await) };
            let open = on_simulated_clock(run).await?;
            let remark = |first| format!("opens at second {first}, for {} s", open.len());
            Ok(open.first().map(remark).unwrap_or_default())
        })
        .await
    }
}
