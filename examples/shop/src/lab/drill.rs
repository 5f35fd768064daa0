//! The three experiments that the page runs, at a size that a person can wait for.

use seawall::NamedCache;
use serde::Deserialize;

use super::{Probe, avalanche, breakdown, penetration};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drill {
    Stampede,
    Scan,
    MassExpiry,
}

/// The lab's caches have no `name`, and so are named after their modules.
pub fn owns(cache: &NamedCache) -> bool {
    cache.name().starts_with("shop.lab.")
}

impl Drill {
    /// Those of both its runs, so that neither is made where the other can't follow.
    fn caches(self) -> [&'static str; 2] {
        match self {
            Self::Stampede => [breakdown::cache().name(); 2],
            Self::Scan => [breakdown::cache().name(), penetration::cache().name()],
            Self::MassExpiry => {
                [avalanche::even_cache().name(), avalanche::jittered_cache().name()]
            }
        }
    }

    pub async fn run(self, probe: &Probe, defended: bool) -> Result<()> {
        for name in self.caches() {
            if !seawall::cache(name)?.is_enabled() {
                return Err(Error::SwitchedOff(name.to_owned()));
            }
        }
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
