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
        if variable("SEAWALL_NAMESPACE").is_none() {
            config = config.namespace("cache");
        }
        Ok(match variable("SEAWALL_AUDIT") {
            Some(text) => Self { config, audit_share: share(text.trim()) },
            None => Self { config: config.audit(AUDIT_SHARE), audit_share: AUDIT_SHARE },
        })
    }
}

/// As for Seawall, a blank one is unset.
fn variable(name: &str) -> Option<String> {
    let text = std::env::var(name).ok()?;
    Some(text.trim().trim_matches(['"', '\'']).to_owned()).filter(|text| !text.is_empty())
}

/// `Config::from_env` has accepted the text, so what is no number is `off`.
fn share(text: &str) -> f64 {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    number.trim().parse().map_or(0.0, |number: f64| number / whole)
}
