//! One cache in one process: its parts, and the terms in which the steps of a call use them.
#![allow(missing_docs)]

mod cache;
mod call_key;
mod copies;
mod digests;
#[cfg(test)]
pub(crate) mod fixture;
mod lifetimes;
mod outcome;
mod query;
mod report;
mod row_use;
#[cfg(test)]
mod tests;
pub(crate) mod usage;

pub(crate) use self::cache::{Baseline, Blueprint, Engine, WarmJob};
pub(crate) use self::call_key::CallKey;
pub use self::call_key::CallingFunction;
pub(crate) use self::copies::CopyChange;
pub(crate) use self::lifetimes::{Lifetimes, UNFOLLOWED_FOR};
pub(crate) use self::outcome::{Failure, LoadReport, Outcome};
pub(crate) use self::query::{OwnedQuery, Query, Unfit};
pub(crate) use self::report::Trouble;
