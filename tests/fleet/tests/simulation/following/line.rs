//! One process's unreliable way to the database.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::database::Database;
use super::poller::MAX_LAG;

#[derive(Clone, Debug)]
pub struct Failed;

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Good,
    /// An answer may be older than `max_lag` when it comes.
    Slow,
    Failing,
    /// Nothing comes back, until the caller gives up.
    Stalled,
}

pub struct Line {
    database: Arc<Mutex<Database>>,
    random: Mutex<Rng>,
    condition: Mutex<Condition>,
}

impl Line {
    pub fn new(database: &Arc<Mutex<Database>>, random: Rng) -> Self {
        let (database, condition) = (Arc::clone(database), Mutex::new(Condition::Good));
        Self { database, random: Mutex::new(random), condition }
    }

    pub fn set(&self, condition: Condition) {
        *self.condition.lock() = condition;
    }

    pub async fn ask<T>(&self, statement: impl FnOnce(&mut Database) -> T) -> Result<T, Failed> {
        let condition = *self.condition.lock();
        let delay = || {
            let mut random = self.random.lock();
            match condition == Condition::Slow && random.bool() {
                true => MAX_LAG * random.u32(..20) / 10,
                false => Duration::from_millis(random.u64(..=3)),
            }
        };
        sleep(delay()).await;
        match condition {
            Condition::Failing => Err(Failed),
            Condition::Stalled => {
                sleep(3 * MAX_LAG).await;
                Err(Failed)
            }
            Condition::Good | Condition::Slow => {
                let answer = statement(&mut self.database.lock());
                sleep(delay()).await;
                Ok(answer)
            }
        }
    }
}
