//! Steady writers, each of which raises one row's version at a time.

use std::time::Duration;

use tokio::time::sleep;

use crate::database::{Db, Pool};
use crate::reads::{item, report};
use crate::report::{ROWS_PER_SHELF, Report, SHELVES, Span, now};
use crate::tell;

/// All writers are on one shelf for this long. A row then rests for well over `max_lag`, so that its
/// next write can't hide a change that was missed.
const TURN: Duration = Duration::from_millis(300);
const PAUSE: Duration = Duration::from_millis(200);

pub enum Writer {
    Plain(Pool),
    Statements(Db),
    Transactions(Db),
}

impl Writer {
    async fn write(&self, row: i64) -> sqlx::Result<i64> {
        match self {
            Self::Plain(pool) => pool.raise(row).await,
            Self::Statements(db) => db.raise(row).await,
            Self::Transactions(db) => db.raise_in_transaction(row).await,
        }
    }

    pub async fn run(self, writer: usize) {
        let db = match &self {
            Self::Plain(_) => None,
            Self::Statements(db) | Self::Transactions(db) => Some(db),
        };
        loop {
            sleep(PAUSE).await;
            let shelf = (now().as_millis() / TURN.as_millis()) as i64 % (SHELVES - 1);
            let row = shelf * ROWS_PER_SHELF + fastrand::i64(0..ROWS_PER_SHELF);
            // So that there is an entry for the write to end.
            if let Some(db) = db {
                report(item(db, row), None).await;
            }
            let began = now();
            let written = self.write(row).await;
            let span = Span::since(began);
            match written {
                Ok(version) => {
                    tell(Report::Write { writer, span, row, version });
                    if let Some(db) = db {
                        report(item(db, row), Some(version)).await;
                    }
                }
                Err(error) => tell(Report::FailedWrite { span, error: error.to_string() }),
            }
        }
    }
}
