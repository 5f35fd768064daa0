//! One suite, run on every backend. In memory and on the example backend the clock is paused; on
//! Redis, whose clock can't be, lifetimes are short.

#[macro_use]
mod world;
#[path = "../support/mod.rs"]
mod support;

mod batches;
mod bloom;
mod builder;
mod by_name;
mod capacity;
mod clashes;
mod deploys;
mod derived;
mod expiry;
mod failures;
mod fleet;
mod invalidation;
mod late_tags;
mod limits;
mod one_policy;
mod provisional;
mod single_flight;
mod transactions;
mod writes;
