//! Copies the counts to the `metrics` recorder, so that a hit pays nothing for them.

use std::sync::Arc;

use metrics::{Label, counter, describe_counter, describe_gauge, describe_histogram, gauge};

use super::named::caches;
use crate::follow::{self, DatabaseStats, Feed};
use crate::process::Process;
use crate::stats::{BreakerState, Counters, Stats};

struct Metric<S: 'static = Stats> {
    name: &'static str,
    help: &'static str,
    /// The label that tells its series apart, if it has several.
    label: &'static str,
    series: &'static [(&'static str, Reader<S>)],
}

type Reader<S> = fn(&S) -> u64;

macro_rules! metrics {
    ($($name:literal $help:literal $($label:ident)? { $($value:literal => $read:expr),* })*) => {
        &[$(Metric {
            name: concat!("seawall_", $name),
            help: $help,
            label: stringify!($($label)?),
            series: &[$(($value, $read)),*],
        }),*]
    };
}

/// These are published for tags too, which belong to no cache.
const OF_BACKEND: &[Metric] = metrics! {
    "backend_errors_total" "Failed calls to the backend." { "" => |s| s.backend_errors }
    "queued_invalidations_total" "Invalidations that the backend did not take at once." {
        "" => |s| s.queued_invalidations
    }
    "pending_invalidations" "Invalidations waiting for the backend." {
        "" => |s| s.pending_invalidations
    }
    "forced_clears_total" "Clears in place of too many waiting invalidations." {
        "" => |s| s.forced_clears
    }
    "subscription_failures_total" "Failures of the process's subscription to notices." {
        "" => |s| s.subscription_failures
    }
};

const OF_CACHE: &[Metric] = metrics! {
    "hits_total" "Calls answered by a tier." tier {
        "local" => |s| s.local_hits, "backend" => |s| s.backend_hits
    }
    "stale_hits_total" "Calls answered with a value past its ttl." { "" => |s| s.stale_hits }
    "absence_hits_total" "Hits on a remembered absence." { "" => |s| s.absence_hits }
    "coalesced_total" "Calls that shared another caller's outcome." { "" => |s| s.coalesced }
    "misses_total" "Calls that found nothing." { "" => |s| s.misses }
    "loads_total" "Runs of the function." { "" => |s| s.loads }
    "load_failures_total" "Loads that failed or timed out." { "" => |s| s.load_failures }
    "refusals_total" "Calls that were refused a load." reason {
        "breaker_open" => |s| s.refused_breaker_open,
        "waited_too_long" => |s| s.refused_waited_too_long,
        "overloaded" => |s| s.refused_overloaded,
        "load_failed" => |s| s.refused_load_failed
    }
    "bloom_rejections_total" "Calls answered by the Bloom filter." { "" => |s| s.bloom_rejections }
    "lost_filters_total" "Bloom filters found to be gone." { "" => |s| s.lost_filters }
    "unfiltered_misses_total" "Misses that found no Bloom filter." { "" => |s| s.unfiltered_misses }
    "fenced_stores_total" "Loads that an invalidation overtook." { "" => |s| s.fenced_stores }
    "decode_failures_total" "Entries that could not be read." { "" => |s| s.decode_failures }
    "bypasses_total" "Keys and values that could not be stored." cause {
        "key" => |s| s.unusable_keys, "value" => |s| s.unstorable_values
    }
    "key_clashes_total" "Calls whose key held a value for other arguments." { "" => |s| s.key_clashes }
    "dependency_overflows_total" "Loads with more dependencies than are tracked." {
        "" => |s| s.dependency_overflows
    }
    "reloads_left_to_callers_total" "Reloads that could not be made in the background." {
        "" => |s| s.reloads_left_to_callers
    }
    "audited_total" "Hits that were compared with a new run of the function." { "" => |s| s.audited }
    "audit_mismatches_total" "Entries that the audit found to be wrong." { "" => |s| s.audit_mismatches }
    "evictions_total" "Entries evicted for lack of room." { "" => |s| s.evictions }
    "bytes" "The memory that the local tier takes." { "" => |s| s.bytes }
    "entries" "Values and absences in the local tier." { "" => |s| s.entries }
    "breaker_state" "0 is closed, 1 half open and 2 open." breaker {
        "function" => |s| level(s.breaker), "backend" => |s| level(s.backend_breaker)
    }
};

const OF_DATABASE: &[Metric<DatabaseStats>] = metrics! {
    "database_changes_total" "Changes to rows and tables that were applied." { "" => |s| s.changes }
    "database_resets_total" "Times that all of a database's entries were ended." { "" => |s| s.resets }
    "database_failed_polls_total" "Polls that failed or timed out." { "" => |s| s.failed_polls }
    "database_statements_total" "Statements inside loads, by how they were followed." followed {
        "rows" => |s| s.statements_by_rows,
        "table" => |s| s.statements_by_table,
        "none" => |s| s.statements_unfollowed,
        "private" => |s| s.statements_private
    }
};

fn level(state: BreakerState) -> u64 {
    match state {
        BreakerState::Closed => 0,
        BreakerState::HalfOpen => 1,
        BreakerState::Open => 2,
    }
}

/// Brings the `seawall_*` metrics up to date now. That happens by itself every second; call this
/// before a scrape that must be exact.
pub fn publish_metrics() {
    let duration = "How long the function ran.";
    describe_histogram!("seawall_load_duration_seconds", metrics::Unit::Seconds, duration);
    for cache in caches() {
        let engine = cache.0.engine_if_started();
        let counters = engine.as_ref().map(|engine| &engine.scope.counters);
        publish(cache.0.name(), counters, || cache.stats(), OF_CACHE.iter().chain(OF_BACKEND));
    }
    follow::all().iter().for_each(|feed| publish_database(feed));
    let Some(process) = Process::current_if_started() else { return };
    let budget = process.budget.read();
    for (name, help, bytes) in [
        ("seawall_budget_max_bytes", "The most memory for all local tiers.", budget.max_bytes),
        ("seawall_budget_used_bytes", "What all local tiers count against that.", budget.bytes),
    ] {
        describe_gauge!(name, metrics::Unit::Bytes, help);
        gauge!(name).set(bytes as f64);
    }
    if process.client.is_some() {
        let tags = &process.tag_scope;
        publish(&"#tag".into(), Some(&tags.counters), || process.stats_of(tags), OF_BACKEND.iter());
    }
}

/// A recorder that is installed late must get all that came before it, so each is told from the last.
fn recorder_id() -> usize {
    metrics::with_recorder(|it| std::ptr::from_ref(it).cast::<()>().addr())
}

fn publish(
    cache: &Arc<str>,
    counters: Option<&Counters>,
    stats: impl FnOnce() -> Stats,
    metrics: impl Iterator<Item = &'static Metric>,
) {
    let (before, stats) =
        counters.map(|it| it.publish_to(recorder_id(), stats)).unwrap_or_default();
    record(&Label::new("cache", Arc::clone(cache)), &before, &stats, metrics);
}

fn publish_database(feed: &Feed) {
    let label = Label::new("database", feed.name().to_owned());
    let mut published = feed.published.lock();
    let (recorder, before) = std::mem::replace(&mut *published, (recorder_id(), feed.stats()));
    let before = if recorder == published.0 { before } else { DatabaseStats::default() };
    let stats = &published.1;
    record(&label, &before, stats, OF_DATABASE.iter());
    for (name, help, span) in [
        ("seawall_database_lag_seconds", "Time since the last good poll began.", stats.lag),
        ("seawall_database_max_lag_seconds", "The lag at which entries are misses.", stats.max_lag),
    ] {
        describe_gauge!(name, metrics::Unit::Seconds, help);
        gauge!(name, vec![label.clone()]).set(span.as_secs_f64());
    }
}

/// Counters get what they have gained, since StatsD and OpenTelemetry can't be given a total.
fn record<S: 'static>(
    of: &Label,
    before: &S,
    stats: &S,
    metrics: impl Iterator<Item = &'static Metric<S>>,
) {
    for metric in metrics {
        for &(value, read) in metric.series {
            let mut labels = vec![of.clone()];
            labels.extend((!value.is_empty()).then(|| Label::new(metric.label, value)));
            // Handles are made anew, since one made before the recorder would stay dead.
            if metric.name.ends_with("_total") {
                describe_counter!(metric.name, metric.help);
                counter!(metric.name, labels).increment(read(stats).saturating_sub(read(before)));
            } else {
                describe_gauge!(metric.name, metric.help);
                gauge!(metric.name, labels).set(read(stats) as f64);
            }
        }
    }
}

/// Starts the publishing thread, once.
pub(crate) fn keep_publishing() {
    static STARTED: std::sync::Once = std::sync::Once::new();
    STARTED.call_once(|| {
        let publish = || {
            loop {
                std::thread::sleep(std::time::Duration::from_secs(1));
                publish_metrics();
            }
        };
        let thread = std::thread::Builder::new().name("seawall-metrics".into());
        if let Err(error) = thread.spawn(publish) {
            tracing::error!(%error, "seawall could not start publishing metrics");
        }
    });
}
