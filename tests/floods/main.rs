//! Guarantee 7 on a healthy Redis: however Seawall is loaded, it opens no breaker and loads no value
//! that Redis holds.
//!
//! Each case runs small, where a gate or the proxy makes it outlast the timeout. `scripts/floods` runs
//! each at full size and above, with the default settings.

#[path = "../support/mod.rs"]
mod support;

mod flood;
mod hits;
mod invalidations;
mod leases;
mod runtimes;
