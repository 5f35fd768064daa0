//! The lab's table, and its line of progress.

use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Measures, Probe};
use crate::db::Db;
use crate::error::Result;

pub fn heading(title: &str) {
    println!("\n{title}");
}

/// Shows that `work` is alive, and how many calls it has made.
pub async fn with_progress<T>(calls: &AtomicU64, work: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let (is_terminal, mut work) = (stderr().is_terminal(), std::pin::pin!(work));
    let period = Duration::from_secs(if is_terminal { 1 } else { 10 });
    loop {
        if let Ok(outcome) = tokio::time::timeout(period, &mut work).await {
            if is_terminal {
                eprint!("\r\x1b[K");
            }
            return outcome;
        }
        let calls = Some(calls.load(Relaxed)).filter(|calls| *calls > 0);
        let calls = calls.map(|calls| format!(", {calls} calls")).unwrap_or_default();
        let end = if is_terminal { '\r' } else { '\n' };
        eprint!("  … {} s{calls}{end}", started.elapsed().as_secs());
    }
}

/// One experiment must not meet the end of another's outage.
pub async fn until_redis_is_up() {
    let started = Instant::now();
    while seawall::invalidate_tag("probe").await.is_err() && started.elapsed().as_secs() < 30 {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Runs an experiment without its defence and with it. Each run returns a remark.
pub async fn compare(
    db: &Db,
    title: &str,
    defence: &str,
    experiment: impl AsyncFn(&Probe, bool) -> Result<String>,
) -> Result<()> {
    heading(title);
    println!(
        "  {:<28}{:>9}{:>8}{:>9}{:>9}{:>9}{:>10}{:>10}",
        "", "calls", "failed", "queries", "peak/s", "at once", "p50 ms", "p99 ms"
    );
    for (defended, label) in [(false, "without".to_owned()), (true, format!("with {defence}"))] {
        until_redis_is_up().await;
        let counter = Arc::<AtomicU64>::default();
        let probe = Probe::new(db, counter.clone());
        let remark = with_progress(&counter, experiment(&probe, defended)).await?;
        let Measures {
            calls,
            failed_calls,
            queries,
            peak_per_second,
            peak_at_once,
            p50_ms,
            p99_ms,
        } = probe.measures();
        let line = format!(
            "  {label:<28}{calls:>9}{failed_calls:>8}{queries:>9}{peak_per_second:>9}\
             {peak_at_once:>9}{p50_ms:>10.3}{p99_ms:>10.3}  {remark}"
        );
        println!("{}", line.trim_end());
    }
    Ok(())
}
