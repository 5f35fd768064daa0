//! What only real Redis servers can show: the stored format, faults and topologies.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod codecs;
mod conformance;
mod dependencies;
mod faults;
mod format;
mod format_2;
mod golden;
mod orderings;
mod outages;
mod round_trips;
mod topologies;
mod traffic;

use seawall::Config;

/// With a deadline so long that a loaded test machine does not look like a sick Redis.
fn patient(url: impl Into<String>) -> Config {
    Config::new().redis_url(url).timeout(support::secs(10))
}
