//! One suite, run on every backend. In memory and on the example backend the clock is paused; on
//! Redis, whose clock can't be, lifetimes are short.

#[macro_use]
mod world;
#[path = "../support/mod.rs"]
mod support;

mod audit;
mod batch_keys;
mod batches;
mod bloom;
mod budget;
mod builder;
mod by_name;
mod capacity;
mod clashes;
mod control;
mod deploys;
mod derived;
mod expiry;
mod explain;
mod failures;
mod fleet;
mod hashed_keys;
mod idle;
mod inputs;
mod instances;
mod invalidation;
mod late_commits;
mod late_tags;
mod limits;
mod local_only;
mod observe;
mod one_policy;
mod outages;
mod profile;
mod provisional;
mod reloads;
mod signatures;
mod single_flight;
mod soft_timeout;
mod task_locals;
mod transactions;
mod writes;
