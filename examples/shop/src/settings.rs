//! Seawall's settings: those of the environment, with the shop's own defaults.

use seawall::{Config, InitError};

const AUDIT_SHARE: f64 = 0.01;

pub struct Settings {
    pub config: Config,
    /// The share of hits that are audited, for the page to tell.
    pub audit_share: f64,
}

impl Settings {
    pub fn from_env() -> Result<Self, InitError> {
        let mut config = Config::from_env()?;
        if is_unset("SEAWALL_NAMESPACE") {
            config = config.namespace("cache");
        }
        if is_unset("SEAWALL_AUDIT") {
            config = config.audit(AUDIT_SHARE);
        }
        Ok(Self { audit_share: config.audit_share(), config })
    }
}

/// As for Seawall, a blank one is unset.
fn is_unset(name: &str) -> bool {
    std::env::var(name).unwrap_or_default().trim().trim_matches(['"', '\'']).is_empty()
}
