//! The three experiments that the page runs, at a size that a person can wait for.

use std::time::Duration;

use seawall::{BreakerState, NamedCache};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::probe::Run;
use super::{Probe, avalanche, breakdown, penetration};
use crate::error::{Error, Result};

/// A longer gap between two ticks of a timer means that the process stood still.
const LONGEST_GAP: Duration = Duration::from_millis(800);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drill {
    Stampede,
    Scan,
    MassExpiry,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    run: Run,
    /// A pause bunches the queries up, so the figures may mislead.
    was_paused: bool,
}

pub fn owns(cache: &NamedCache) -> bool {
    cache.name().starts_with("shop.lab.")
}

impl Drill {
    pub const ALL: [Self; 3] = [Self::Stampede, Self::Scan, Self::MassExpiry];

    /// Those of both its runs, so that neither is made where the other can't follow.
    fn caches(self) -> Result<[NamedCache; 2]> {
        let [without, with] = match self {
            Self::Stampede => [breakdown::cache().name(); 2],
            Self::Scan => [breakdown::cache().name(), penetration::cache().name()],
            Self::MassExpiry => {
                [avalanche::even_cache().name(), avalanche::jittered_cache().name()]
            }
        };
        Ok([seawall::cache(without)?, seawall::cache(with)?])
    }

    /// Fails while a switch would keep the defence from showing.
    pub fn check_ready(self) -> Result<()> {
        if !seawall::caches().iter().any(NamedCache::is_enabled) {
            return Err(Error::Conflict("every cache is off, so no drill can show a defence"));
        }
        match self.caches()?.iter().find(|cache| !cache.is_enabled()) {
            Some(cache) => Err(Error::SwitchedOff(cache.name().to_owned())),
            None => Ok(()),
        }
    }

    /// Fails where its figures would not be those of the defence.
    pub async fn run(self, probe: &Probe, defended: bool) -> Result<Outcome> {
        self.check_ready()?;
        let caches = self.caches()?;
        let errors = || caches.iter().map(|cache| cache.stats().backend_errors).sum::<u64>();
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
                return ended.map(|()| Outcome { run: probe.run(), was_paused });
            }
        }
    }

    async fn set_off(self, probe: &Probe, defended: bool) -> Result<()> {
        match self {
            Self::Stampede => breakdown::one_key(probe, defended, 1, 2_000, 2_000).await,
            Self::MassExpiry => avalanche::short_mass_expiry(probe, defended).await,
            Self::Scan => {
                penetration::prepare_scan(probe).await?;
                probe.reset();
                penetration::scan(probe, defended, 5_000).await;
                Ok(())
            }
        }
    }
}

fn is_database_failure(error: &Error) -> bool {
    match error {
        Error::Cache(error) => matches!(**error, seawall::Error::BloomSource(_)),
        other => matches!(other, Error::Database(_)),
    }
}
