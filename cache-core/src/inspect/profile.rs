//! What `profile` returns, and how it is worked out from a cache's counts and samples.

use std::fmt::{self, Display, Formatter};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::explanation::Span;
use crate::engine::{Baseline, Engine};
use crate::local::{Endings, ROOMS};
use crate::secrets;
use crate::stats::Stats;

const MOST_HOT_KEYS: usize = 10;

/// What a cache is worth in this process, since its profile was first asked for.
///
/// `Display` gives a few lines for a person, and `Serialize` the same for a program.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The cache's name.
    pub cache: String,
    /// For how long it has been sampled.
    #[serde(rename = "period_ms", serialize_with = "in_milliseconds")]
    pub period: Duration,
    /// The calls in that time. A batch counts once for each key.
    pub calls: u64,
    /// The share of them that needed no load of their own. With two tiers, a trip to the backend
    /// counts as a miss too, since more room would save it.
    pub hit_ratio: f64,
    /// Up to ten keys, the hottest first. Recent calls count most.
    pub hot_keys: Vec<HotKey>,
    /// The hit ratio with half, the same, twice and ten times the room. Empty with no local tier.
    pub curve: Vec<CurvePoint>,
    /// What the calls that needed no load would have taken, at the mean time of those that did.
    #[serde(rename = "load_time_saved_ms", serialize_with = "in_milliseconds")]
    pub load_time_saved: Duration,
    /// Why entries have left the local tier.
    pub endings: Endings,
}

/// A key that is called often.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HotKey {
    /// As the log shows it. Under `hash_key` that is its digest.
    pub key: String,
    /// Its share of the calls, from 0 to 1.
    pub share: f64,
}

/// What another amount of room would give.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CurvePoint {
    /// A multiple of the cache's capacity, or of what the budget leaves it if that is less.
    pub room: f64,
    /// As [`Profile::hit_ratio`].
    pub hit_ratio: f64,
}

fn in_milliseconds<S: Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(span.as_millis().try_into().unwrap_or(u64::MAX))
}

/// The first call starts the sampling.
pub(crate) fn profile(engine: &Engine) -> Profile {
    let before = engine.profiled_since.get_or_init(|| {
        engine.local.start_profile(engine.policy.strategy.plan().reloads_in_background);
        engine.has_plain_hits.store(false, Relaxed);
        let (stats, endings) = (engine.stats(), engine.local.endings());
        Box::new(Baseline { time: engine.clock().now(), stats, endings })
    });
    let stats = engine.stats();
    let gained = |count: fn(&Stats) -> u64| count(&stats).saturating_sub(count(&before.stats));
    let (spared, misses) = (gained(Stats::calls_without_load), gained(|it| it.misses));
    let calls = spared + misses;
    let of_calls = |count: f64| count / calls.max(1) as f64;
    let round_trips = if engine.keeps_copies { gained(|it| it.backend_hits) } else { 0 };
    let hit_ratio = of_calls(spared.saturating_sub(round_trips) as f64);

    // A model knows nothing of errors or of values that are not stored. So only its distance from the
    // model with the cache's own room is used.
    let modelled = engine.local.sampler.modelled_misses();
    let point = |(room, misses): (f64, u64)| {
        let predicted = hit_ratio + of_calls(modelled[1] as f64 - misses as f64);
        let (least, most) = if room < 1.0 { (0.0, hit_ratio) } else { (hit_ratio, 1.0) };
        CurvePoint { room, hit_ratio: predicted.max(least).min(most) }
    };
    let hot_key = |(key, share): (crate::key::Key, f64)| HotKey {
        key: secrets::shown(&engine.scope.prefix, key.as_ref()).to_string(),
        share,
    };
    // One load of a batch serves many misses, and one in the background serves none.
    let per_miss = stats.load_time.as_secs_f64() / stats.loads.max(stats.misses).max(1) as f64;
    Profile {
        cache: engine.report.name.to_string(),
        period: engine.clock().now() - before.time,
        calls,
        hit_ratio,
        hot_keys: engine.local.sampler.hot_keys(MOST_HOT_KEYS).into_iter().map(hot_key).collect(),
        curve: ROOMS.into_iter().zip(modelled).filter(|_| engine.keeps_copies).map(point).collect(),
        load_time_saved: Duration::try_from_secs_f64(per_miss * spared as f64)
            .unwrap_or(Duration::MAX),
        endings: engine.local.endings().combine(before.endings, u64::saturating_sub),
    }
}

impl Display for Profile {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let Self { cache, calls, endings, .. } = self;
        let (period, saved) = (Span(self.period), Span(self.load_time_saved));
        let hits = self.hit_ratio * 100.0;
        write!(
            formatter,
            "{cache}: {calls} calls in {period}, {hits:.1}% hits, {saved} of loads saved"
        )?;
        let mut list = |label: &str, items: Vec<String>| match items.is_empty() {
            true => Ok(()),
            false => write!(formatter, "\n  {label}: {}", items.join(", ")),
        };
        let hot_key = |it: &HotKey| format!("{} ({:.1}%)", it.key, it.share * 100.0);
        list("hot keys", self.hot_keys.iter().map(hot_key).collect())?;
        let point = |it: &CurvePoint| format!("{:.1}% at {}x", it.hit_ratio * 100.0, it.room);
        list("hits by room", self.curve.iter().map(point).collect())?;
        let endings = [
            (endings.evicted, "evicted"),
            (endings.over_budget, "evicted for the budget"),
            (endings.expired, "expired"),
            (endings.invalidated, "invalidated"),
            (endings.dependency_changed, "ended by a dependency"),
            (endings.replaced, "replaced"),
        ];
        let endings = endings.iter().filter(|(count, _)| *count > 0);
        list("entries", endings.map(|(count, why)| format!("{count} {why}")).collect())
    }
}
