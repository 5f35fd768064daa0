//! Keeps the log written and short. Whichever process finds it due does that for all.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use cache_sql::polling::in_time;
use sqlx::PgConnection;

use super::log::{self, Page};
use crate::error::{Error, code};

const EVERY: Duration = Duration::from_secs(10);

pub(super) struct Upkeep {
    /// It differs among processes, or all would queue for the lock at one poll.
    every: Duration,
    is_due: bool,
    has_more_to_prune: bool,
}

impl Upkeep {
    pub fn new() -> Self {
        let every = EVERY + Duration::from_millis(RandomState::new().hash_one(()) % 5_000);
        Self { every, is_due: false, has_more_to_prune: false }
    }

    pub fn note(&mut self, page: &Page) {
        self.is_due = page.fuse_is_near || page.mark_age >= self.every;
    }

    pub async fn run_if_due(&mut self, connection: &mut PgConnection) -> Result<(), Error> {
        match self.run(connection).await {
            // Another process is at it.
            Err(Error::Database(error)) if code::of(&error) == code::LOCK_NOT_AVAILABLE => Ok(()),
            other => other,
        }
    }

    async fn run(&mut self, connection: &mut PgConnection) -> Result<(), Error> {
        if self.is_due {
            in_time(log::raise_fuse(connection)).await?;
        }
        if self.is_due || self.has_more_to_prune {
            self.has_more_to_prune = in_time(log::prune(connection)).await?;
        }
        Ok(())
    }
}
