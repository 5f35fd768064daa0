//! Logs why a statement is not followed, once a minute for each.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::dialect::Dialect;
use crate::doubt::Doubt;

const EVERY: Duration = Duration::from_secs(60);
/// Statements that are built at run time can all differ.
const MOST_IN_PERIOD: usize = 100;

#[derive(Default)]
pub(crate) struct Warnings {
    logged: Mutex<HashMap<u64, Instant>>,
    hasher: RandomState,
}

impl Warnings {
    pub fn log<D: Dialect>(&self, database: &str, sql: &str, doubt: &Doubt) {
        let key = self.hasher.hash_one((sql, doubt));
        let mut logged = self.logged.lock();
        logged.retain(|_, at| at.elapsed() < EVERY);
        if logged.len() < MOST_IN_PERIOD && !logged.contains_key(&key) {
            logged.insert(key, Instant::now());
            drop(logged);
            tracing::warn!(database, statement = ?D::outline(sql), "a statement is not followed: {doubt}");
        }
    }
}
