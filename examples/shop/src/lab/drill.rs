//! The experiments that the page runs, at a size that a person can wait for.

use std::time::Duration;

use seawall::{BreakerState, NamedCache};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::probe::Run;
use super::{Probe, avalanche, breakdown, penetration, silent_write};
use crate::error::{Error, Result};

/// A longer gap between two ticks of a timer means that the process stood still.
const LONGEST_GAP: Duration = Duration::from_millis(800);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drill {
    Stampede,
    Scan,
    MassExpiry,
    SilentWrite,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Figures {
    Half(Run),
    Whole(silent_write::Comparison),
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    figures: Figures,
    /// A pause bunches the queries up, so the figures may mislead.
    was_paused: bool,
    /// So may evictions, which end entries that the drill counts on.
    lacked_room: bool,
}

pub fn owns(cache: &NamedCache) -> bool {
    cache.name().starts_with("shop.lab.")
}

impl Drill {
    pub const ALL: [Self; 4] = [Self::Stampede, Self::Scan, Self::MassExpiry, Self::SilentWrite];

    /// Those of both its runs, so that neither is made where the other can't follow.
    fn caches(self) -> Result<[NamedCache; 2]> {
        let [without, with] = match self {
            Self::Stampede => [breakdown::cache().name(); 2],
            Self::Scan => [breakdown::cache().name(), penetration::cache().name()],
            Self::MassExpiry => {
                [avalanche::even_cache().name(), avalanche::jittered_cache().name()]
            }
            Self::SilentWrite => silent_write::caches().map(|cache| cache.name()),
        };
        Ok([seawall::cache(without)?, seawall::cache(with)?])
    }

    /// Fails while a switch would keep the defence from showing.
    pub fn check_ready(self, audit_share: f64) -> Result<()> {
        if !seawall::caches().iter().any(NamedCache::is_enabled) {
            return Err(Error::Conflict("every cache is off, so no drill can show a defence"));
        }
        if self == Self::SilentWrite && audit_share <= 0.0 {
            return Err(Error::Conflict(
                "the audit is off, so nothing would find these rows; restart with SEAWALL_AUDIT=1%",
            ));
        }
        match self.caches()?.iter().find(|cache| !cache.is_enabled()) {
            Some(cache) => Err(Error::SwitchedOff(cache.name().to_owned())),
            None => Ok(()),
        }
    }

    /// Fails where its figures would not be those of the defence.
    pub async fn run(self, probe: &Probe, defended: Option<bool>) -> Result<Outcome> {
        let caches = self.caches()?;
        let errors = || caches.iter().map(|cache| cache.stats().backend_errors).sum::<u64>();
        let evictions = || caches.iter().map(|cache| cache.stats().evictions).sum::<u64>();
        let evictions_before = evictions();
        let (errors_before, mut last_tick, mut was_paused) = (errors(), Instant::now(), false);
        let mut work = std::pin::pin!(self.set_off(probe, defended));
        loop {
            let ended = timeout(LONGEST_GAP / 8, &mut work).await.ok();
            was_paused |= std::mem::replace(&mut last_tick, Instant::now()).elapsed() > LONGEST_GAP;
            let is_redis_down = caches[0].stats().backend_breaker != BreakerState::Closed;
            if errors() > errors_before || is_redis_down {
                return Err(Error::Spoiled("Redis did not answer"));
            }
            if probe.has_query_failed()
                || matches!(&ended, Some(Err(it)) if is_database_failure(it))
            {
                return Err(Error::Spoiled("the database failed"));
            }
            if let Some(ended) = ended {
                // A scan asks for no key twice.
                let lacked_room = self != Self::Scan && evictions() > evictions_before;
                return ended.map(|figures| Outcome { figures, was_paused, lacked_room });
            }
        }
    }

    async fn set_off(self, probe: &Probe, defended: Option<bool>) -> Result<Figures> {
        match (self, defended) {
            (Self::Stampede, Some(defended)) => {
                breakdown::one_key(probe, defended, 1, 2_000, 2_000).await?;
            }
            (Self::MassExpiry, Some(defended)) => {
                avalanche::short_mass_expiry(probe, defended).await?;
            }
            (Self::Scan, Some(defended)) => {
                penetration::prepare_scan(probe).await?;
                probe.reset();
                penetration::scan(probe, defended, 5_000).await;
            }
            (Self::SilentWrite, None) => {
                return silent_write::compare(probe).await.map(Figures::Whole);
            }
            _ => {
                let rule = "`silent_write` takes no `defended`, and the other drills need it";
                return Err(Error::BadRequest(rule.into()));
            }
        }
        Ok(Figures::Half(probe.run()))
    }
}

fn is_database_failure(error: &Error) -> bool {
    match error {
        Error::Cache(error) => matches!(**error, seawall::Error::BloomSource(_)),
        other => matches!(other, Error::Database(_)),
    }
}
